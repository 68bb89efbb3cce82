package io.gradwire.testkit.internal.codec;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.offset;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.testkit.internal.codec.CodecTestExchange.Route;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class OwnerReductionTest {
  @Test
  void wholeNumbersAreConservedExactly() {
    SplittableRandom random = new SplittableRandom(1);
    Layout layout = Layout.builder().add("a", 300).add("b", Layout.Kind.DENSE, 70).build();
    String spec = "topk:density=0.05";
    double[] owed = new double[370];
    try (CodecTestExchange six = new CodecTestExchange(spec, layout, 6);
        CodecTestExchange three = new CodecTestExchange(spec, layout, 3)) {
      for (int step = 0; step < 40; step++) {
        CodecTestExchange group = step < 20 ? six : three;
        if (step == 20) {
          three.resume(six);
        }
        List<Tensor> gradients = new ArrayList<>();
        for (int rank = 0; rank < group.size(); rank++) {
          float[] values = new float[owed.length];
          for (int i = 0; i < owed.length; i++) {
            values[i] = 6 * random.nextInt(-9, 10);
            owed[i] += values[i] / group.size();
          }
          gradients.add(Tensor.wrap(values));
        }
        group.step(
            gradients, Route.owners(step), step % 7 == 6 ? Route.GATHER : Route.owners(step / 3));
        float[] result = CodecTestInputs.values(gradients.get(0));
        Arrays.setAll(owed, i -> owed[i] - result[i]);
        assertThat(group.undelivered()).as("step %d", step).containsExactly(owed, offset(0.0));
        assertThat(Arrays.copyOfRange(owed, 300, 370)).as("the dense part").containsOnly(0);
      }
    }
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "topk:density=0.1,bits=4",
        "topk:density=0.5,bits=2,scope=tensor,warmup=2",
        "dgc:momentum=0.5,bits=16,warmup=5"
      })
  void theChunksHoldExactlyWhatTheFrameDoes(String spec) {
    Layout layout = CodecTestInputs.layout(2305);
    SplittableRandom random = new SplittableRandom(2);
    try (CodecTestExchange pieces = new CodecTestExchange(spec, layout, 5);
        CodecTestExchange frames = new CodecTestExchange(spec, layout, 5)) {
      for (int step = 0; step < 3; step++) {
        List<Tensor> gradients = CodecTestInputs.gradients(random, layout, 5);
        List<Frame> whole = new ArrayList<>();
        for (int rank = 0; rank < 5; rank++) {
          whole.add(frames.codec(rank).compress(gradients.get(rank), step, 1, 5));
        }
        float[] expected = new float[(int) layout.length()];
        frames.codec(0).decodeAndSum(whole, SumCoefficients.mean(5), Tensor.wrap(expected));
        pieces.step(gradients, Route.GATHER);
        assertThat(CodecTestInputs.values(gradients.get(0))).isEqualTo(expected);
      }
    }
  }

  @Test
  void theBusiestOfTwelveSendsLittleMoreThanOfFourThoughEntriesCrowdIntoOneLayer() {
    assertThat((double) maxBytesSent(12) / maxBytesSent(4)).isBetween(1.0, 1.35);
  }

  private static long maxBytesSent(int size) {
    Layout layout = Layout.builder().add("quiet", 150_000).add("loud", 20_000).build();
    SplittableRandom random = new SplittableRandom(3);
    try (CodecTestExchange group =
        new CodecTestExchange("topk:density=0.025,bits=4", layout, size)) {
      List<Tensor> gradients = CodecTestInputs.gradients(random, layout, size);
      gradients.forEach(gradient -> gradient.write(0, new float[150_000], 0, 150_000));
      group.step(gradients, Route.owners(0));
      return group.maxBytesSent();
    }
  }
}
