package io.gradwire.djl.internal;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/**
 * Exposes a DJL array as a tensor. The tensor views the array's own memory if DJL gives access to
 * it. If DJL gives only a copy, as on a GPU or for an array that is not contiguous, the tensor is a
 * staging buffer, which {@link #copyFromArray} and {@link #copyToArray} synchronize with the array.
 */
public final class NDArrayTensor implements AutoCloseable {
  private static final NDIndex ALL = new NDIndex("...");

  private final NDManager manager;

  /**
   * An alias of the source array. It keeps the memory alive, even if the source is given other
   * memory.
   */
  private NDArray array;

  private Tensor tensor;
  private @Nullable ByteBuffer staging;

  /** Wraps {@code source}. The manager owns all that this object allocates, and must outlive it. */
  public NDArrayTensor(NDManager manager, NDArray source) {
    this.manager = manager;
    array = attachTo(manager, source.stopGradient());
    tensor = createTensor();
  }

  /**
   * Attaches an array to a manager, and removes it from any {@code NDScope} that the user has open.
   */
  static NDArray attachTo(NDManager manager, NDArray array) {
    array.attach(manager);
    NDScope.unregister(array);
    return array;
  }

  /** Overwrites {@code to} in place, whatever its strides. */
  static void copy(NDArray from, NDArray to) {
    try (NDArray target = to.stopGradient()) {
      target.set(ALL, from);
    }
  }

  /**
   * Returns an array's gradient, in the array's data type. If no backward pass has reached the
   * array, DJL returns float32 zeros for any type.
   */
  static NDArray gradientOf(NDArray array) {
    NDArray found = array.getGradient();
    if (found.getDataType() == array.getDataType()) {
      return found;
    }
    found.close();
    return array.getManager().zeros(array.getShape(), array.getDataType());
  }

  /** Whether both gradwire's tensors and the engine support the data type. */
  static boolean supports(DataType type) {
    return type == DataType.FLOAT32 || type == DataType.FLOAT16;
  }

  /**
   * Switches to another array of the same shape, and to its current values. Tensors returned
   * earlier become invalid.
   */
  public void rebind(NDArray source) {
    NDArray next = attachTo(manager, source.stopGradient());
    array.close();
    array = next;
    tensor = createTensor();
  }

  private Tensor createTensor() {
    ByteBuffer memory = findSharedMemory();
    if (memory != null) {
      staging = null;
    } else {
      if (staging == null) {
        staging =
            manager.allocateDirect(
                Math.toIntExact(array.size() * array.getDataType().getNumOfBytes()));
      }
      memory = staging;
      copyFromArray();
    }
    return Tensor.wrap(memory, io.gradwire.compress.DataType.valueOf(array.getDataType().name()));
  }

  /**
   * Returns the array's own memory, or null if DJL gives only copies. DJL does not say which, so
   * this tests whether a write to one buffer shows in a second one.
   */
  private @Nullable ByteBuffer findSharedMemory() {
    if (array.isEmpty() || !array.getDevice().equals(Device.cpu())) {
      return null;
    }
    try (NDManager scope = manager.newSubManager()) {
      NDArray alias = aliasIn(scope);
      ByteBuffer one = alias.toByteBuffer(true);
      ByteBuffer other = alias.toByteBuffer(true);
      if (!one.isDirect() || one.isReadOnly()) {
        return null;
      }
      byte first = one.get(0);
      one.put(0, (byte) ~first);
      boolean shared = other.get(0) != first;
      one.put(0, first);
      return shared ? one : null;
    }
  }

  /**
   * Returns an alias in {@code scope}, so that the copies that DJL makes of it are freed with the
   * scope.
   */
  private NDArray aliasIn(NDManager scope) {
    NDArray alias = array.stopGradient();
    alias.attach(scope);
    return alias;
  }

  /** Returns the array, detached from the autograd graph. */
  public NDArray array() {
    return array;
  }

  public Tensor tensor() {
    return tensor;
  }

  /** Copies the array into the tensor, unless they share their memory. */
  public void copyFromArray() {
    if (staging != null && !array.isEmpty()) {
      try (NDManager scope = manager.newSubManager()) {
        staging.duplicate().put(aliasIn(scope).toByteBuffer(true));
      }
    }
  }

  /** Copies the tensor into the array, unless they share their memory. */
  public void copyToArray() {
    if (staging != null && !array.isEmpty()) {
      try (NDManager scope = manager.newSubManager(array.getDevice())) {
        array.set(
            ALL,
            scope.create(
                staging.duplicate().order(staging.order()), array.getShape(), array.getDataType()));
      }
    }
  }

  /** Zeroes the array, including its NaNs and infinities. */
  void clear() {
    // With a plain number, DJL would create this scalar array itself and never free it.
    try (NDArray zero = array.getManager().zeros(new Shape(), array.getDataType())) {
      array.set(ALL, zero);
    }
  }

  @Override
  public void close() {
    array.close();
  }
}
