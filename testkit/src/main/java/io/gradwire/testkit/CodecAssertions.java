package io.gradwire.testkit;

import static io.gradwire.testkit.internal.codec.CodecTestInputs.gradients;
import static io.gradwire.testkit.internal.codec.CodecTestInputs.layout;
import static io.gradwire.testkit.internal.codec.CodecTestInputs.values;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assertions.fail;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.testkit.internal.codec.CodecTestExchange;
import io.gradwire.testkit.internal.codec.CodecTestExchange.Route;
import io.gradwire.testkit.internal.codec.CodecTestInputs;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;

/** The checks that the tests of {@link CodecContract} are built from, and their usual layout. */
final class CodecAssertions {
  static final Layout LAYOUT = layout(501);

  private CodecAssertions() {}

  static void assertSameAndFinite(List<Tensor> results, String where) {
    float[] first = values(results.get(0));
    results.forEach(result -> assertArrayEquals(first, values(result), where));
    assertTrue(
        IntStream.range(0, first.length).allMatch(i -> Float.isFinite(first[i])),
        "finite results at " + where);
  }

  static void stepAndCheckConservation(
      CodecTestExchange group,
      SplittableRandom random,
      double[] expectedResidual,
      Route... attempts) {
    List<Tensor> gradients = gradients(random, LAYOUT, group.size());
    gradients.stream()
        .map(CodecTestInputs::values)
        .forEach(
            given ->
                Arrays.setAll(
                    expectedResidual, i -> expectedResidual[i] + (double) given[i] / group.size()));
    group.step(gradients, attempts);
    float[] result = values(gradients.get(0));
    Arrays.setAll(expectedResidual, i -> expectedResidual[i] - result[i]);
    double[] actualResidual = group.undelivered();
    CheckpointEntryReader state = CodecTestExchange.openState(group.saveState(0));
    // With per-layer rules, some parts may have error feedback and others not.
    boolean mixed = state.text("codec/spec").contains("feedback=false");
    for (Layout.Part part : LAYOUT.parts()) {
      if (part.kind() == Layout.Kind.FROZEN || (mixed && !state.has("residual/" + part.name()))) {
        continue;
      }
      for (int i = (int) part.offset(); i < part.offset() + part.length(); i++) {
        assertEquals(
            expectedResidual[i],
            actualResidual[i],
            1e-4 * (1 + Math.abs(expectedResidual[i])),
            part::toString);
      }
    }
  }

  static Tensor slicePart(Tensor whole, String name) {
    Layout.Part part =
        LAYOUT.parts().stream().filter(each -> each.name().equals(name)).findAny().orElseThrow();
    return whole.slice(part.offset(), part.length());
  }

  static boolean isRefused(CodecTestExchange group, int chunk, byte[] bytes) {
    float[] out = new float[(int) LAYOUT.length()];
    Arrays.fill(out, 9);
    float[] before = out.clone();
    try {
      group.codec(0).beginAttempt(0, 0, Tensor.wrap(out));
      List<Frame> addends = List.of(group.received(chunk).get(0), Frame.of(bytes));
      group.chunk(0, chunk).decodeAndSum(addends, SumCoefficients.mean(2));
      return false;
    } catch (CorruptAddendException e) {
      assertEquals(1, e.addendIndex(), "the index of the corrupt addend");
      assertArrayEquals(before, out, "the tensor after a refusal");
      return true;
    } catch (OutOfMemoryError e) {
      return fail("the decoder allocates by a count that it has not checked", e);
    }
  }

  static void assertMessageContains(String words, Exception e) {
    assertTrue(String.valueOf(e.getMessage()).contains(words), e::toString);
  }
}
