package io.gradwire.experiments.report;

import io.gradwire.Communicator;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.WorkerContext;
import java.util.List;
import java.util.SortedMap;

/**
 * The workers of a training run, for checking that their plans match and for gathering their
 * measurements.
 */
public interface ReportingGroup extends AutoCloseable {
  /**
   * Workers that use parameter servers communicate through those, because they may have no
   * collective group.
   */
  static ReportingGroup of(Communicator world) {
    WorkerContext workerContext = WorkerContext.of(world);
    return workerContext.settings().serverSettings().hasServers()
        ? new ServerReportingGroup(workerContext)
        : new CommunicatorGroup(GroupCommunicator.of(world));
  }

  /**
   * Checks that the workers that start together have the same call signature. A later joiner skips
   * the check.
   */
  void checkAtStart(CallSignature call);

  /** Checks that all workers have the same call signature, and returns their payloads by rank. */
  SortedMap<Integer, byte[]> gather(CallSignature call, byte[] payload);

  /** Whether this worker should print the report, as of the latest call. */
  boolean isReporter();

  /** The members' ranks as of the latest call, in order. */
  List<Integer> members();

  @Override
  void close();

  /** The implementation that uses a communicator's collectives. */
  record CommunicatorGroup(GroupCommunicator world) implements ReportingGroup {
    @Override
    public void checkAtStart(CallSignature call) {
      world.callIfMember(() -> gather(call, new byte[0]));
    }

    @Override
    public SortedMap<Integer, byte[]> gather(CallSignature call, byte[] payload) {
      return world.gather(call, payload);
    }

    @Override
    public List<Integer> members() {
      return world.view().members();
    }

    @Override
    public boolean isReporter() {
      return world.view().isLeader();
    }

    @Override
    public void close() {}
  }
}
