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

/**
 * One pass in the making: its operands as the device sees them, and its scratch. What a tensor has
 * on the host or on another GPU is copied in before the kernels, and back by {@link #finish}.
 */
final class Pass implements AutoCloseable {
  private static final int RUN_BYTES = 2 * Long.BYTES;

  private final Workspace space;
  private final Conveyor conveyor;
  private final List<DeviceHeap.Block> scratch = new ArrayList<>();
  private final List<Runnable> copiesBack = new ArrayList<>();

  /** Their memory must not be collected while the device uses it. */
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

  /** Memory until the pass ends, aligned for any load and with undefined contents. */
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

  /** Sends a record of {@code width} bytes for each item, and returns their address. */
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

  /** Waits for a word that the kernels left. */
  int wordAt(long address) {
    int[] word = new int[1];
    conveyor.download(address, 1, Integer.BYTES, (bytes, first, count) -> word[0] = bytes.getInt());
    return word[0];
  }

  View reading(Tensor tensor) {
    return view(tensor, true, false);
  }

  /** For a tensor of which the kernels overwrite every element. */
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
    // Only now, since a framework may put work on its stream when it is told of a use.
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

  /** A pass that failed waits too, so that nothing writes to the caller's memory afterwards. */
  @Override
  public void close() {
    if (!finished) {
      conveyor.await();
    }
    scratch.forEach(space.pool::give);
    operands.clear();
  }
}
