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
 * An array as a tensor. That is the array's own memory if DJL hands it out. Where DJL hands out a
 * copy, as on a GPU or for an array that is not contiguous, it is a buffer that {@link #pull} and
 * {@link #push} keep in step.
 */
public final class Mirror implements AutoCloseable {
  private static final NDIndex ALL = new NDIndex("...");

  private final NDManager manager;

  /** Shares the array's memory and keeps it alive, even if the array is given other memory. */
  private NDArray array;

  private Tensor tensor;
  private @Nullable ByteBuffer staging;

  /** The manager holds what this allocates, and must outlive it. */
  public Mirror(NDManager manager, NDArray source) {
    this.manager = manager;
    array = keep(manager, source.stopGradient());
    tensor = view();
  }

  /** Gives an array to a manager, and takes it from any scope that the user has open. */
  static NDArray keep(NDManager manager, NDArray array) {
    array.attach(manager);
    NDScope.unregister(array);
    return array;
  }

  /** Overwrites an array where it lies, whatever its strides. */
  static void copy(NDArray from, NDArray to) {
    try (NDArray target = to.stopGradient()) {
      target.set(ALL, from);
    }
  }

  /**
   * The gradient of an array. Where no pass has left one, DJL makes up zeros, always in float32.
   */
  static NDArray gradientOf(NDArray array) {
    NDArray found = array.getGradient();
    if (found.getDataType() == array.getDataType()) {
      return found;
    }
    found.close();
    return array.getManager().zeros(array.getShape(), array.getDataType());
  }

  /** Whether a tensor can view such elements, and the engine can make them. */
  static boolean supports(DataType type) {
    return type == DataType.FLOAT32 || type == DataType.FLOAT16;
  }

  /** Follows an array of the same shape, and has its present values. Earlier tensors are void. */
  public void follow(NDArray source) {
    NDArray next = keep(manager, source.stopGradient());
    array.close();
    array = next;
    tensor = view();
  }

  private Tensor view() {
    ByteBuffer memory = ownMemory();
    if (memory != null) {
      staging = null;
    } else {
      if (staging == null) {
        staging =
            manager.allocateDirect(
                Math.toIntExact(array.size() * array.getDataType().getNumOfBytes()));
      }
      memory = staging;
      pull();
    }
    return Tensor.wrap(memory, io.gradwire.compress.DataType.valueOf(array.getDataType().name()));
  }

  /**
   * DJL does not say whether a buffer is a copy, so this looks whether a write to one shows in
   * another.
   */
  private @Nullable ByteBuffer ownMemory() {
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

  /** The copies that DJL makes of this alias end with the scope. */
  private NDArray aliasIn(NDManager scope) {
    NDArray alias = array.stopGradient();
    alias.attach(scope);
    return alias;
  }

  /** The array, outside any graph of gradients. */
  public NDArray array() {
    return array;
  }

  public Tensor tensor() {
    return tensor;
  }

  /** Gives the tensor what has been written to the array. */
  public void pull() {
    if (staging != null && !array.isEmpty()) {
      try (NDManager scope = manager.newSubManager()) {
        staging.duplicate().put(aliasIn(scope).toByteBuffer(true));
      }
    }
  }

  /** Gives the array what has been written to the tensor. */
  public void push() {
    if (staging != null && !array.isEmpty()) {
      try (NDManager scope = manager.newSubManager(array.getDevice())) {
        array.set(
            ALL,
            scope.create(
                staging.duplicate().order(staging.order()), array.getShape(), array.getDataType()));
      }
    }
  }

  /** Zeroes the array, even where it is not finite. */
  void clear() {
    // Given a number, DJL would make this array itself and never free it.
    try (NDArray zero = array.getManager().zeros(new Shape(), array.getDataType())) {
      array.set(ALL, zero);
    }
  }

  @Override
  public void close() {
    array.close();
  }
}
