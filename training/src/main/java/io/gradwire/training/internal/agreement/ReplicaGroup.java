package io.gradwire.training.internal.agreement;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.transport.internal.ErrorText;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.SortedMap;

/**
 * The group operations that starting, saving and restoring a model need. It is implemented over a
 * communicator and over parameter servers.
 */
public interface ReplicaGroup {
  int MAX_ERROR_CHARS = 2000;

  WorkerContext workerContext();

  /** See {@code GRADWIRE_JOB}. */
  default String job() {
    return workerContext().settings().transport().job();
  }

  int rank();

  /**
   * Whether this worker is known to be the leader. Workers that train through parameter servers
   * have no leader.
   */
  default boolean isLeader() {
    return false;
  }

  /** The ranks that were in the latest round, ascending. */
  List<Integer> members();

  /**
   * All-gathers a message from each member, by rank, after checking that all make the same call.
   */
  SortedMap<Integer, byte[]> gather(CallSignature call, byte[] message);

  /**
   * Copies the root's tensor to every member. Returns false on all members if the broadcast has to
   * be retried.
   */
  boolean broadcast(Tensor tensor, int root);

  /** Runs file I/O on every rank, and throws on all ranks if it fails on any. */
  default void runOnAllRanks(CallSignature call, Runnable work) {
    RuntimeException failure = null;
    try {
      work.run();
    } catch (CheckpointException | UncheckedIOException e) {
      failure = e;
    }
    Optional<String> firstError =
        gatherFirstError(call, failure == null ? "" : String.valueOf(failure.getMessage()));
    if (failure != null) {
      throw failure;
    } else if (firstError.isPresent()) {
      throw new CheckpointException(firstError.get());
    }
  }

  /**
   * All-gathers each member's error message, which is empty if it has none. Returns that of the
   * lowest rank, with the rank in front.
   */
  default Optional<String> gatherFirstError(CallSignature call, String error) {
    byte[] own = error.substring(0, Math.min(error.length(), MAX_ERROR_CHARS)).getBytes(UTF_8);
    return gather(call, own).entrySet().stream()
        .filter(each -> each.getValue().length > 0)
        .findFirst()
        .map(
            each ->
                "on rank "
                    + each.getKey()
                    + ", "
                    + ErrorText.printable(new String(each.getValue(), UTF_8)));
  }

  /** Whether the numbers that all members give are all the same. A member may give none. */
  default boolean areAllEqual(CallSignature call, Collection<Long> numbers) {
    // Two of each member's numbers are enough to show that they differ.
    ByteBuffer own = ByteBuffer.allocate(2 * Long.BYTES);
    numbers.stream().distinct().limit(2).forEach(own::putLong);
    Set<Long> all = new HashSet<>();
    for (byte[] message : gather(call, Arrays.copyOf(own.array(), own.position())).values()) {
      for (ByteBuffer in = ByteBuffer.wrap(message); in.remaining() >= Long.BYTES; ) {
        all.add(in.getLong());
      }
    }
    return all.size() <= 1;
  }

  static ReplicaGroup of(GroupCommunicator world) {
    return new CommunicatorReplicaGroup(world);
  }
}
