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

/** The workers that train one model, as far as starting, saving and restoring it need them. */
public interface Company {
  int MAX_COMPLAINT_CHARS = 2000;

  Gateway gateway();

  /** See {@code GRADWIRE_JOB}. */
  default String job() {
    return gateway().settings().transport().job();
  }

  int rank();

  /** Whether this worker is known to lead. Workers that meet on their servers have no leader. */
  default boolean leads() {
    return false;
  }

  /** The ranks that were in the latest round, ascending. */
  List<Integer> members();

  /** Gives every member the members' notes by rank, once they agree on a call. */
  SortedMap<Integer, byte[]> gather(Call call, byte[] note);

  /** Gives every member the root's tensor. Returns false, on all, if that has to be tried again. */
  boolean broadcast(Tensor tensor, int root);

  /** Does some reading or writing on every rank, and fails on all if it fails on one. */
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

  /** With a gather of its own, which may refuse a change of members. */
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
