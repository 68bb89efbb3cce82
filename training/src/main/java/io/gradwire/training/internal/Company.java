package io.gradwire.training.internal;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Gateway;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.wire.Fields;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.SortedMap;
import java.util.function.BiFunction;

/** The group operations that starting, saving and restoring a model need. It is implemented over a communicator and over parameter servers. */
public interface Company {
  int MAX_COMPLAINT_CHARS = 2000;

  Gateway gateway();

  /** See {@code GRADWIRE_JOB}. */
  default String job() {
    return gateway().settings().transport().job();
  }

  int rank();

  /** Whether this worker is known to be the leader. Workers that train through parameter servers have no leader. */
  default boolean leads() {
    return false;
  }

  /** The ranks that were in the latest round, ascending. */
  List<Integer> members();

  /** All-gathers a message from each member, by rank, after checking that all make the same call. */
  SortedMap<Integer, byte[]> gather(Call call, byte[] note);

  /** Copies the root's tensor to every member. Returns false on all members if the broadcast has to be retried. */
  boolean broadcast(Tensor tensor, int root);

  /** Runs file I/O on every rank, and throws on all ranks if it fails on any. */
  default void together(Call call, Runnable work) {
    RuntimeException failure = null;
    try {
      work.run();
    } catch (CheckpointException | UncheckedIOException e) {
      failure = e;
    }
    String complaint = failure == null ? "" : String.valueOf(failure.getMessage());
    SortedMap<Integer, byte[]> complaints =
        gather(
            call,
            complaint
                .substring(0, Math.min(complaint.length(), MAX_COMPLAINT_CHARS))
                .getBytes(UTF_8));
    if (failure != null) {
      throw failure;
    }
    complaints.forEach(
        (rank, text) -> {
          if (text.length > 0) {
            throw new CheckpointException(
                "on rank " + rank + ", " + Fields.printable(new String(text, UTF_8)));
          }
        });
  }

  static Company of(Member world) {
    return of(world, world::gather);
  }

  /** Like {@link #of(Member)}, with a custom gather, which may reject a change of members. */
  static Company of(Member world, BiFunction<Call, byte[], SortedMap<Integer, byte[]>> gather) {
    return new Company() {
      @Override
      public Gateway gateway() {
        return Gateway.of(world);
      }

      @Override
      public int rank() {
        return world.rank();
      }

      @Override
      public boolean leads() {
        return world.leader() == world.rank();
      }

      @Override
      public List<Integer> members() {
        return world.view().members();
      }

      @Override
      public SortedMap<Integer, byte[]> gather(Call call, byte[] note) {
        return gather.apply(call, note);
      }

      @Override
      public boolean broadcast(Tensor tensor, int root) {
        return !world.tryBroadcast(tensor, root).contributors().isEmpty();
      }
    };
  }
}
