package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

class CollectivesTest {
  private static final int[] LENGTHS = {0, 1, 7, 2305, 300_001};

  private static float[] expected(ReduceOp op, int size, int length) {
    float[] result = LocalGroup.gaussian(0, length);
    for (int rank = 1; rank < size; rank++) {
      float[] term = LocalGroup.gaussian(rank, length);
      for (int i = 0; i < length; i++) {
        result[i] =
            switch (op) {
              case SUM, MEAN -> result[i] + term[i];
              case MIN -> Math.min(result[i], term[i]);
              case MAX -> Math.max(result[i], term[i]);
            };
      }
    }
    for (int i = 0; op == ReduceOp.MEAN && i < length; i++) {
      result[i] /= size;
    }
    return result;
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 2, 3, 5, 7})
  void allReduceGivesEveryRankTheBitsOfASumInRankOrder(int size) {
    LocalGroup.run(
        size,
        world -> {
          for (int length : LENGTHS) {
            for (ReduceOp op : ReduceOp.values()) {
              float[] data = LocalGroup.gaussian(world.rank(), length);
              Round round = world.allReduce(Tensor.wrap(data), op);
              assertThat(Arrays.mismatch(data, expected(op, size, length)))
                  .as("%s of %d", op, length)
                  .isEqualTo(-1);
              assertThat(round.contributors()).isEqualTo(world.view().members()).hasSize(size);
            }
          }
          return null;
        });
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 2, 5})
  void broadcastCopiesTheRootsBits(int size) {
    LocalGroup.run(
        size,
        world -> {
          for (int length : LENGTHS) {
            int root = length % size;
            float[] data = LocalGroup.gaussian(world.rank(), length);
            Round round = world.broadcast(Tensor.wrap(data), root);
            assertThat(Arrays.mismatch(data, LocalGroup.gaussian(root, length))).isEqualTo(-1);
            assertThat(round.contributors()).containsExactly(root);
          }
          return null;
        });
  }

  @ParameterizedTest
  @ValueSource(ints = {2, 3})
  void tensorsFarLargerThanTheWindowsStreamThrough(int size) {
    LocalGroup.run(
        size,
        world -> {
          float[] data = new float[16_000_000];
          Arrays.fill(data, world.rank() + 1);
          Round round = world.allReduce(Tensor.wrap(data), ReduceOp.SUM);
          assertThat(
                  IntStream.range(0, data.length)
                      .filter(i -> data[i] != size * (size + 1) / 2)
                      .count())
              .isZero();
          assertThat(round.bytesSent() / (64e6 * 2 * (size - 1) / size)).isBetween(1.0, 1.001);
          return null;
        });
  }

  @ParameterizedTest
  @EnumSource(names = {"FLOAT16", "BFLOAT16"})
  void sixteenBitTensorsAreSummedInFp32(DataType type) {
    LocalGroup.run(
        3,
        world -> {
          Tensor tensor =
              Tensor.wrap(ByteBuffer.allocateDirect(2).order(ByteOrder.LITTLE_ENDIAN), type);
          float[] value = {new float[] {4096, 1, -4096}[world.rank()]};
          tensor.write(0, value, 0, 1);
          world.allReduce(tensor, ReduceOp.SUM);
          tensor.read(0, value, 0, 1);
          assertThat(value).containsExactly(1);
          return null;
        });
  }

  @Test
  void anExactSumFollowsIeee754() {
    float infinity = Float.POSITIVE_INFINITY;
    List<float[]> inputs =
        List.of(
            new float[] {Float.NaN, infinity, infinity, -0f}, new float[] {1, 1, -infinity, -0f});
    LocalGroup.run(
        2, world -> world.allReduce(Tensor.wrap(inputs.get(world.rank())), ReduceOp.SUM));
    assertThat(inputs)
        .allSatisfy(
            sum -> assertThat(Arrays.toString(sum)).isEqualTo("[NaN, Infinity, NaN, -0.0]"));
  }

  @Test
  void nobodyPassesABarrierBeforeAllHaveReachedIt() {
    AtomicInteger arrived = new AtomicInteger();
    LocalGroup.run(
        4,
        world -> {
          for (int i = 1; i <= 200; i++) {
            arrived.incrementAndGet();
            world.barrier();
            assertThat(arrived.get()).isGreaterThanOrEqualTo(4 * i);
          }
          return null;
        });
  }

  @Test
  void aRankMayCloseWhileItsLastBytesAreStillOnASlowLink() {
    List<Float> last =
        LocalGroup.run(
            3,
            Map.of("GRADWIRE_LINK", "20mbit,20ms", "GRADWIRE_PEER_TIMEOUT", "5s"),
            world -> {
              float[] data = new float[200_000];
              data[199_999] = 7 + world.rank();
              world.broadcast(Tensor.wrap(data), 0);
              return data[199_999];
            });
    assertThat(last).containsExactly(7f, 7f, 7f);
  }
}
