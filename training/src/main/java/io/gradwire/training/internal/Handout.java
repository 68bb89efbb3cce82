package io.gradwire.training.internal;

import io.gradwire.compress.Tensor;
import io.gradwire.internal.call.AllToAll;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.function.LongFunction;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;

/** Sends ranges that one member can read to the members that own them, uncompressed, through a buffer of fixed size. It fills shards at the start and on a resume. Every member must add the same ranges. */
final class Handout {
  private static final int MAX_ELEMENTS = 1 << 22;

  /** Reads the range's elements, starting at an index, into a tensor. */
  interface Source {
    void read(long index, Tensor to);
  }

  private final Owners owners;
  private final int giver;
  private final int rank;
  private final LongFunction<Tensor> memory;
  private final List<List<Tensor>> outgoing = new ArrayList<>();
  private final List<Tensor> incoming = new ArrayList<>();
  private @Nullable Tensor buffer;
  private long used;

  Handout(Owners owners, int giver, LongFunction<Tensor> memory) {
    this.owners = owners;
    this.giver = giver;
    this.memory = memory;
    rank = owners.group().rank();
    for (int each = 0; each < owners.group().size(); each++) {
      outgoing.add(new ArrayList<>());
    }
  }

  /** Queues a range for its owner. Only the source rank calls {@code source}, and only the owner calls {@code target}. */
  void add(int owner, long length, Source source, Supplier<Tensor> target) {
    if (owner == giver) {
      if (rank == giver) {
        source.read(0, target.get());
      }
      return;
    }
    for (long at = 0; at < length; ) {
      long count = Math.min(length - at, MAX_ELEMENTS - used);
      if (rank == giver) {
        buffer = buffer == null ? memory.apply(MAX_ELEMENTS) : buffer;
        Tensor piece = buffer.slice(used, count);
        source.read(at, piece);
        outgoing.get(owner).add(piece);
      } else if (rank == owner) {
        incoming.add(target.get().slice(at, count));
      }
      at += count;
      used += count;
      if (used == MAX_ELEMENTS) {
        flush();
      }
    }
  }

  /** Sends the queued ranges. */
  void flush() {
    if (used == 0) {
      return;
    }
    List<Tensor> outputs =
        new ArrayList<>(Collections.nCopies(outgoing.size(), Tensor.concat(List.of())));
    outputs.set(giver, Tensor.concat(incoming));
    owners.make(
        new AllToAll(
            owners.group().caller(), outgoing.stream().map(Tensor::concat).toList(), outputs),
        UnaryOperator.identity());
    outgoing.forEach(List::clear);
    incoming.clear();
    used = 0;
  }
}
