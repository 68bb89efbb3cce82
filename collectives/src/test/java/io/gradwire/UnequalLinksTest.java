package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.Tensor;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/**
 * Real members on emulated links. The links are slow, so that a busy processor barely affects the
 * results.
 */
class UnequalLinksTest {
  private static final int LENGTH = 270_000;
  private static final int CALLS = 5;

  /** Returns what a rank sent in each all-reduce, in multiples of the tensor's size. */
  private static double[] sumThenBroadcast(Communicator world, float[] expected) {
    float[] input = LocalGroup.gaussian(world.rank(), LENGTH);
    double[] sent = new double[CALLS];
    for (int call = 0; call < CALLS; call++) {
      float[] data = input.clone();
      sent[call] = world.allReduce(Tensor.wrap(data), ReduceOp.SUM).bytesSent() / (4.0 * LENGTH);
      assertThat(Arrays.mismatch(data, expected)).as("call %d", call).isNegative();
    }
    world.broadcast(Tensor.wrap(input), 3);
    assertThat(Arrays.mismatch(input, LocalGroup.gaussian(3, LENGTH))).isNegative();
    return sent;
  }

  @Test
  void aFastMemberTakesBytesOffTheSlowOnesAndTheBitsStayTheSame() {
    float[] expected = new float[LENGTH];
    for (int rank = 0; rank < 4; rank++) {
      float[] term = LocalGroup.gaussian(rank, LENGTH);
      for (int i = 0; i < LENGTH; i++) {
        expected[i] += term[i];
      }
    }

    List<double[]> sent =
        LocalGroup.runEach(
            Stream.of(24, 200, 24, 24)
                .map(mbit -> Map.of("GRADWIRE_LINK", mbit + "mbit,2ms"))
                .toList(),
            world -> sumThenBroadcast(world, expected));

    for (int call = 0; call < CALLS; call++) {
      int at = call;
      assertThat(sent.stream().mapToDouble(each -> each[at]).sum()).isBetween(6.0, 6.02);
    }
    assertThat(sent.get(1)[0]).isBetween(1.5, 1.51);
    assertThat(sent.get(1)[CALLS - 1]).isGreaterThan(2);
  }
}
