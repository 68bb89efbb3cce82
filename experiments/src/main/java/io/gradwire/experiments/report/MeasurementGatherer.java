package io.gradwire.experiments.report;

import io.gradwire.Communicator;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.WorkerContext;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SortedMap;

/** Gathers the measurements of a run's workers, and checks that their plans match. */
public interface MeasurementGatherer extends AutoCloseable {
  /**
   * Workers that use parameter servers communicate through those, because they may have no
   * collective group.
   */
  static MeasurementGatherer of(Communicator world) {
    WorkerContext workerContext = WorkerContext.of(world);
    return workerContext.settings().serverSettings().hasServers()
        ? new ServerMeasurementGatherer(workerContext)
        : ofCollectives(world);
  }

  static MeasurementGatherer ofCollectives(Communicator world) {
    return new CollectiveGatherer(GroupCommunicator.of(world));
  }

  /**
   * Checks that the workers that start together have the same call signature. A later joiner skips
   * the check.
   */
  void checkAtStart(CallSignature call);

  /** Checks that all workers have the same call signature, and returns their payloads by rank. */
  SortedMap<Integer, byte[]> gather(CallSignature call, byte[] payload);

  /** Returns each worker's measurements, in rank order. All workers must call it together. */
  default List<double[]> gather(double... values) {
    ByteBuffer payload = ByteBuffer.allocate(values.length * Double.BYTES);
    payload.asDoubleBuffer().put(values);
    CallSignature call =
        CallSignature.of("tally").with(SignatureField.OPTION, "measurements", values.length);
    List<double[]> all = new ArrayList<>();
    for (byte[] bytes : gather(call, payload.array()).values()) {
      double[] workerValues = new double[values.length];
      ByteBuffer.wrap(bytes).asDoubleBuffer().get(workerValues);
      all.add(workerValues);
    }
    return all;
  }

  /** Sums each measurement over the workers, which must call it together. */
  default double[] sum(double... values) {
    double[] sums = new double[values.length];
    gather(values).forEach(addend -> Arrays.setAll(sums, i -> sums[i] + addend[i]));
    return sums;
  }

  /** Whether this worker should print the report, as of the latest call. */
  boolean isReporter();

  /** The members' ranks as of the latest call, in order. */
  List<Integer> members();

  @Override
  void close();

  /** The implementation that uses a communicator's collectives. */
  record CollectiveGatherer(GroupCommunicator world) implements MeasurementGatherer {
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
