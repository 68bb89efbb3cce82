package io.gradwire.cuda.internal;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.Extent;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.function.BiConsumer;
import jcuda.driver.CUstream;
import org.jspecify.annotations.Nullable;

/** One pass on the device: its kernel launches, operands and scratch memory. Tensor data on the host or on another GPU is copied in before the kernels run, and copied back by {@link #finish}. */
final class Pass implements AutoCloseable {
  private static final int RUN_BYTES = 2 * Long.BYTES;

  private final Workspace space;
  private final Conveyor conveyor;
  private final List<DeviceHeap.Block> scratch = new ArrayList<>();
  private final List<Runnable> copiesBack = new ArrayList<>();

  /** Keeps the tensors reachable, so that their memory is not freed while the device uses it. */
  private final List<Tensor> operands = new ArrayList<>();

  private boolean finished;

  private record Run(long end, long origin) {}

  Pass(Workspace space) {
    this.space = space;
    conveyor = space.conveyor;
  }

  Conveyor conveyor() {
    return conveyor;
  }

  /** See {@link Launcher#launch}. */
  void launch(String kernel, long work, long perBlock, Object... arguments) {
    space.launcher.launch(kernel, work, perBlock, arguments);
  }

  /** Allocates memory that lasts until the pass ends. It is aligned for any load, and its contents are undefined. */
  long scratch(long bytes) {
    DeviceHeap.Block block = space.pool.take(bytes);
    scratch.add(block);
    return block.address();
  }

  long zeros(long bytes) {
    long address = scratch(bytes);
    conveyor.clear(address, bytes);
    return address;
  }

  /** Uploads one fixed-size record per item, and returns the table's address. */
  <T> long table(List<T> items, int width, BiConsumer<T, ByteBuffer> write) {
    long address = scratch((long) items.size() * width);
    conveyor.upload(
        address,
        items.size(),
        width,
        (bytes, first, count) ->
            items
                .subList((int) first, (int) first + count)
                .forEach(item -> write.accept(item, bytes)));
    return address;
  }

  /** Waits for the kernels, and downloads an int that they wrote. */
  int wordAt(long address) {
    int[] word = new int[1];
    conveyor.download(address, 1, Integer.BYTES, (bytes, first, count) -> word[0] = bytes.getInt());
    return word[0];
  }

  View reading(Tensor tensor) {
    return view(tensor, true, false);
  }

  /** Describes a tensor whose elements the kernels overwrite completely, so it need not be uploaded. */
  View writing(Tensor tensor) {
    return view(tensor, false, true);
  }

  View updating(@Nullable Tensor tensor) {
    return tensor == null ? View.NONE : view(tensor, true, true);
  }

  private View view(Tensor tensor, boolean reads, boolean writes) {
    operands.add(tensor);
    List<Run> runs = new ArrayList<>();
    Set<CUstream> streams = new HashSet<>();
    for (Extent extent : SegmentedTensor.cast(tensor).extents()) {
      long address;
      if (extent.buffer() instanceof CudaBuffer buffer && buffer.device() == space.gpu.index) {
        address = buffer.claim(extent.first());
        Optional.ofNullable(buffer.stream()).ifPresent(streams::add);
      } else {
        address = stage(tensor.slice(extent.start(), extent.length()), reads, writes);
      }
      long origin = address - extent.start() * tensor.dataType().bytes();
      if (!runs.isEmpty() && runs.get(runs.size() - 1).origin == origin) {
        runs.remove(runs.size() - 1);
      }
      runs.add(new Run(extent.start() + extent.length(), origin));
    }
    // Wait only now, since a framework may queue work on its stream when it is notified of an
    // access.
    streams.forEach(conveyor::follow);
    long address =
        runs.size() == 1
            ? runs.get(0).origin
            : table(runs, RUN_BYTES, (run, bytes) -> bytes.putLong(run.end).putLong(run.origin));
    return new View(address, tensor.length(), runs.size(), tensor.dataType());
  }

  private long stage(Tensor foreign, boolean reads, boolean writes) {
    long address = scratch(foreign.length() * foreign.dataType().bytes());
    if (reads) {
      upload(foreign, address);
    }
    if (writes) {
      copiesBack.add(() -> download(address, foreign));
    }
    return address;
  }

  void upload(Tensor from, long address) {
    DataType type = from.dataType();
    conveyor.upload(
        address,
        from.length(),
        type.bytes(),
        (bytes, first, count) ->
            space.host.copy(from.slice(first, count), Tensor.wrap(bytes, type)));
  }

  void download(long address, Tensor to) {
    DataType type = to.dataType();
    conveyor.download(
        address,
        to.length(),
        type.bytes(),
        (bytes, first, count) -> space.host.copy(Tensor.wrap(bytes, type), to.slice(first, count)));
  }

  void finish() {
    copiesBack.forEach(Runnable::run);
    conveyor.await();
    finished = true;
  }

  /** Waits even after a failure, so that the device does not write to the caller's memory later. */
  @Override
  public void close() {
    if (!finished) {
      conveyor.await();
    }
    scratch.forEach(space.pool::give);
    operands.clear();
  }
}
