package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.Tensor;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.indexing.NDArrayIndex;

class Nd4jTensorTest {
  @Test
  void aViewOfAViewWritesThroughAtItsOwnOffset() {
    INDArray matrix = Nd4j.zeros(3, 4);
    Tensor tensor = GradwireDl4j.tensor(matrix.getRow(1).get(NDArrayIndex.interval(1, 3)));

    tensor.write(0, new float[] {7, 8}, 0, 2);

    assertThat(tensor.length()).isEqualTo(2);
    assertThat(matrix.data().asFloat()).containsExactly(0, 0, 0, 0, 0, 7, 8, 0, 0, 0, 0, 0);
  }

  @ParameterizedTest
  @ValueSource(strings = {"FLOAT", "HALF", "BFLOAT16"})
  void elementsComeInTheOrderOfMemory(org.nd4j.linalg.api.buffer.DataType type) {
    INDArray columns = Nd4j.create(new float[][] {{1, 2}, {3, 4}}).castTo(type).dup('f');
    float[] read = new float[4];
    GradwireDl4j.tensor(columns).read(0, read, 0, 4);
    assertThat(read).containsExactly(1, 3, 2, 4);
  }

  @Test
  void aViewWithGapsIsRefused() {
    assertThatThrownBy(() -> GradwireDl4j.tensor(Nd4j.zeros(3, 4).getColumn(1)))
        .hasMessageContaining("dup()");
  }
}
