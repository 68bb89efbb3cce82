package io.gradwire.compress;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

class TensorTest {
  @Test
  void isAViewOfTheBufferFromPositionToLimit() {
    ByteBuffer buffer = ByteBuffer.allocateDirect(20).order(ByteOrder.LITTLE_ENDIAN);
    Tensor tensor = Tensor.wrap(buffer.position(4).limit(12), DataType.FLOAT32);
    buffer.clear();

    tensor.write(0, new float[] {1, 2}, 0, 2);

    assertThat(TestTensors.values(Tensor.wrap(buffer, DataType.FLOAT32)))
        .containsExactly(0, 1, 2, 0, 0);
  }

  @Test
  void slicesCrossSegments() {
    Random random = new Random(1);
    float[] values = TestTensors.gaussian(random, 200);
    Tensor tensor = TestTensors.scattered(random, values);
    for (int from = 0; from <= 200; from += 8) {
      for (int to = from; to <= 200; to += 13) {
        assertThat(TestTensors.values(tensor.slice(from, to - from)))
            .isEqualTo(Arrays.copyOfRange(values, from, to));
      }
    }
  }

  @Test
  void lengthsGoPastTwoToThe31() {
    float[] shared = new float[1 << 20];
    shared[5] = 7;
    Tensor huge = Tensor.concat(Collections.nCopies(5000, Tensor.wrap(shared)));

    assertThat(huge.length()).isEqualTo(5000L << 20);
    assertThat(TestTensors.values(huge.slice((4999L << 20) + 4, 2))).containsExactly(0, 7);
  }

  @ParameterizedTest
  @EnumSource(names = {"FLOAT16", "BFLOAT16"})
  void everySixteenBitPatternSurvivesARoundTrip(DataType type) {
    ByteBuffer all = ByteBuffer.allocate(2 << 16).order(ByteOrder.LITTLE_ENDIAN);
    IntStream.range(0, 1 << 16).forEach(bits -> all.putShort(2 * bits, (short) bits));
    ByteBuffer back = ByteBuffer.allocate(2 << 16).order(ByteOrder.LITTLE_ENDIAN);

    Tensor.wrap(back, type).write(0, TestTensors.values(Tensor.wrap(all, type)), 0, 1 << 16);

    assertThat(back.array()).isEqualTo(all.array());
  }

  @ParameterizedTest
  @CsvSource({
    "FLOAT16, 2049, 2048", "FLOAT16, 2051, 2052", "FLOAT16, 65519, 65504",
        "FLOAT16, -65520, -Infinity",
    "FLOAT16, 0x1p-25, 0", "FLOAT16, 0x3p-25, 0x1p-23", "BFLOAT16, 257, 256", "BFLOAT16, 259, 260"
  })
  void sixteenBitTypesRoundToEven(DataType type, float written, float read) {
    Tensor tensor = TestTensors.direct(1, type);
    tensor.write(0, new float[] {written}, 0, 1);
    assertThat(TestTensors.values(tensor)).containsExactly(read);
  }

  @Test
  void refusesMemoryItWouldMisread() {
    assertThatThrownBy(() -> Tensor.wrap(ByteBuffer.allocate(8), DataType.FLOAT32))
        .hasMessageContaining("LITTLE_ENDIAN");
    assertThatThrownBy(
            () ->
                Tensor.wrap(
                    ByteBuffer.allocate(7).order(ByteOrder.LITTLE_ENDIAN), DataType.FLOAT32))
        .hasMessageContaining("7 bytes");
    assertThatThrownBy(
            () ->
                Tensor.concat(
                    List.of(TestTensors.direct(1, DataType.FLOAT16), Tensor.wrap(new float[1]))))
        .hasMessageContaining("FLOAT32 tensor to a FLOAT16");
  }

  @Test
  void layoutsRejectDuplicateNamesAndImpossibleShapes() {
    assertThatThrownBy(() -> Layout.builder().add("w", 1).add("w", 2))
        .hasMessageContaining("already has a part \"w\"");
    assertThatThrownBy(() -> Layout.flat(-1)).hasMessageContaining("negative");
    assertThatThrownBy(() -> Layout.builder().add("w", 1L << 40, 1L << 40))
        .hasMessageContaining("2^63");
  }
}
