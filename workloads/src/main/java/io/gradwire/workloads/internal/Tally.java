package io.gradwire.workloads.internal;

import io.gradwire.Communicator;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Member;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** Gathers or sums measurements across all workers, in fp64. All workers must call it together. */
final class Tally {
  private Tally() {}

  static double[] sum(Communicator world, double... values) {
    return sum(new Crew.Group(Member.of(world)), values);
  }

  static double[] sum(Crew crew, double... values) {
    List<double[]> all = gather(crew, values);
    double[] sums = new double[values.length];
    for (double[] theirs : all) {
      Arrays.setAll(sums, i -> sums[i] + theirs[i]);
    }
    return sums;
  }

  /** Returns each worker's values, in rank order. */
  static List<double[]> gather(Crew crew, double... values) {
    ByteBuffer note = ByteBuffer.allocate(values.length * Double.BYTES);
    note.asDoubleBuffer().put(values);
    Call call =
        Call.of("tally").with(values.length + " measurements", "give every rank the same options");
    List<double[]> all = new ArrayList<>();
    for (byte[] bytes : crew.gather(call, note.array()).values()) {
      double[] theirs = new double[values.length];
      ByteBuffer.wrap(bytes).asDoubleBuffer().get(theirs);
      all.add(theirs);
    }
    return all;
  }
}
