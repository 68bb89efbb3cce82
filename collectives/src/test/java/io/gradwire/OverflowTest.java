package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.entry;
import static org.assertj.core.api.Assertions.withinPercentage;

import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** A value beyond the range of fp16 arrives unchanged, or as an overflow that the caller sees. */
class OverflowTest {
  /** The first length uses the gather algorithm, and the second goes through owners. */
  private static final int[] LENGTHS = {8, 100_000};

  private static Tensor filled(DataType type, int length, float value) {
    float[] values = new float[length];
    Arrays.fill(values, value);
    Tensor tensor =
        Tensor.wrap(
            ByteBuffer.allocate(length * type.bytes()).order(ByteOrder.LITTLE_ENDIAN), type);
    tensor.write(0, values, 0, length);
    return tensor;
  }

  private static float last(Tensor tensor) {
    float[] value = new float[1];
    tensor.read(tensor.length() - 1, value, 0, 1);
    return value[0];
  }

  @ParameterizedTest
  @ValueSource(strings = {",,,", ",,,,", "a,a,a,b", "a,a,b,b,c"})
  void aSumIsTheTrueValueOrInfiniteWhereFp16CannotHoldIt(String sites) {
    LocalGroup.run(
        List.of(sites.split(",", -1)),
        Map.of(),
        world -> {
          for (String spec : List.of("none", "fp16", "bf16", "int8")) {
            Collectives calls = world.compressed(Compression.parse(spec));
            for (int length : LENGTHS) {
              Tensor wide = filled(DataType.FLOAT32, length, 30_000);
              Tensor narrow = filled(DataType.FLOAT16, length, -30_000);
              Tensor share = filled(DataType.FLOAT32, length, 0);
              calls.reduceScatter(Collections.nCopies(world.size(), wide), share, ReduceOp.SUM);
              calls.allReduce(wide, ReduceOp.SUM);
              calls.allReduce(narrow, ReduceOp.SUM);
              for (float sum : List.of(last(wide), last(share))) {
                if (!spec.equals("fp16") || sum != Float.POSITIVE_INFINITY) {
                  assertThat(sum)
                      .as("%s, %d", spec, length)
                      .isCloseTo(30_000f * world.size(), withinPercentage(1));
                }
              }
              assertThat(last(narrow))
                  .as("%s, %d", spec, length)
                  .isEqualTo(Float.NEGATIVE_INFINITY);
            }
          }
          return world;
        });
  }

  @ParameterizedTest
  @ValueSource(ints = {8, 100_000})
  void aSumKeepsTheSmallestValueOfFp16(int length) {
    assertThat(
            LocalGroup.run(
                4,
                world -> {
                  Tensor tensor =
                      filled(DataType.FLOAT32, length, world.rank() == 2 ? 0x1p-24f : 0);
                  world.compressed(Compression.parse("fp16")).allReduce(tensor, ReduceOp.SUM);
                  return last(tensor);
                }))
        .containsOnly(0x1p-24f);
  }

  @ParameterizedTest
  @ValueSource(ints = {8, 100_000})
  void aSingleCallMakesWhatFp16CannotHoldInfinite(int length) {
    assertThat(
            LocalGroup.run(
                4,
                world -> {
                  Tensor tensor = filled(DataType.FLOAT32, length, world.rank() == 2 ? 1e6f : 1);
                  world.compressed(Compression.parse("fp16")).allReduce(tensor, ReduceOp.MEAN);
                  return last(tensor);
                }))
        .containsOnly(Float.POSITIVE_INFINITY);
  }

  @ParameterizedTest
  @CsvSource({"fp16, 8", "fp16, 100000", "fp16:feedback=true, 100000"})
  void aReducerLeavesOutAGradientThatFp16CannotHold(String spec, int length) {
    LocalGroup.run(
        4,
        world -> {
          try (GradientReducer reducer =
              world.reducer("model", Layout.flat(length), Compression.parse(spec))) {
            Tensor gradient = filled(DataType.FLOAT32, length, world.rank() == 2 ? 1e6f : 65_504);
            assertThat(reducer.reduce(gradient).leftOut())
                .containsOnly(entry(2, Round.Reason.NOT_FINITE));
            assertThat(last(gradient)).isEqualTo(65_504);
          }
          return world;
        });
  }
}
