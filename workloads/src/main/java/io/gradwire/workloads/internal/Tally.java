package io.gradwire.workloads.internal;

import io.gradwire.Communicator;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Member;
import java.nio.ByteBuffer;

/** Sums of measurements over the group, in fp64. */
final class Tally {
  private Tally() {}

  static double[] sum(Communicator world, double... values) {
    ByteBuffer note = ByteBuffer.allocate(values.length * Double.BYTES);
    note.asDoubleBuffer().put(values);
    Call call =
        Call.of("tally").with(values.length + " measurements", "give every rank the same options");
    double[] sums = new double[values.length];
    for (byte[] theirs : Member.of(world).gather(call, note.array()).values()) {
      ByteBuffer bytes = ByteBuffer.wrap(theirs);
      for (int i = 0; i < sums.length; i++) {
        sums[i] += bytes.getDouble();
      }
    }
    return sums;
  }
}
