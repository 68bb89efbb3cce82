package io.gradwire.experiments.report;

import io.gradwire.Communicator;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.group.GroupCommunicator;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** Gathers or sums measurements across all workers, in fp64. All workers must call it together. */
public final class MetricAggregator {
  private MetricAggregator() {}

  public static double[] sum(Communicator world, double... values) {
    return sum(new ReportingGroup.CommunicatorGroup(GroupCommunicator.of(world)), values);
  }

  public static double[] sum(ReportingGroup group, double... values) {
    List<double[]> all = gather(group, values);
    double[] sums = new double[values.length];
    for (double[] workerValues : all) {
      Arrays.setAll(sums, i -> sums[i] + workerValues[i]);
    }
    return sums;
  }

  /** Returns each worker's values, in rank order. */
  public static List<double[]> gather(ReportingGroup group, double... values) {
    ByteBuffer payload = ByteBuffer.allocate(values.length * Double.BYTES);
    payload.asDoubleBuffer().put(values);
    CallSignature call =
        CallSignature.of("tally").with(SignatureField.OPTION, "measurements", values.length);
    List<double[]> all = new ArrayList<>();
    for (byte[] bytes : group.gather(call, payload.array()).values()) {
      double[] workerValues = new double[values.length];
      ByteBuffer.wrap(bytes).asDoubleBuffer().get(workerValues);
      all.add(workerValues);
    }
    return all;
  }
}
