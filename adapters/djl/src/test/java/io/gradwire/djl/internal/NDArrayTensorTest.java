package io.gradwire.djl.internal;

import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class NDArrayTensorTest {
  @ParameterizedTest
  @ValueSource(strings = {"FLOAT32", "FLOAT16"})
  void aContiguousArrayOnTheCpuIsNotCopied(DataType type) {
    try (NDManager manager = NDManager.newBaseManager(Device.cpu())) {
      NDArray array = manager.zeros(new Shape(2, 2), type);
      new NDArrayTensor(manager, array).tensor().write(1, new float[] {5}, 0, 1);
      assertThat(array.toType(DataType.FLOAT32, true).toFloatArray()).containsExactly(0, 5, 0, 0);
    }
  }

  @Test
  void aCopyIsWrittenBackAndReadAgain() {
    try (NDManager manager = NDManager.newBaseManager(Device.cpu())) {
      NDArray stored = manager.create(new float[] {1, 2, 3, 4}, new Shape(2, 2));
      NDArrayTensor nDArrayTensor = new NDArrayTensor(manager, stored.transpose());
      nDArrayTensor.tensor().write(1, new float[] {9}, 0, 1);
      assertThat(stored.toFloatArray()).containsExactly(1, 2, 3, 4);
      nDArrayTensor.copyToArray();
      assertThat(stored.toFloatArray()).containsExactly(1, 2, 9, 4);
      stored.muli(2);
      nDArrayTensor.copyFromArray();
      float[] read = new float[4];
      nDArrayTensor.tensor().read(0, read, 0, 4);
      assertThat(read).containsExactly(2, 18, 4, 8);
    }
  }

  @Test
  void aScalarThatIsNotFiniteCanBeCleared() {
    try (NDManager manager = NDManager.newBaseManager(Device.cpu())) {
      NDArray scalar = manager.create(Float.NaN);
      new NDArrayTensor(manager, scalar).clear();
      assertThat(scalar.getFloat()).isZero();
    }
  }
}
