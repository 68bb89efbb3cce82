package io.gradwire.cuda.internal;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.compress.internal.tensor.TensorMemoryExtent;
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
 * One pass on the device: its kernel launches, operands and scratch memory. Tensor data on the host
 * or on another GPU is copied in before the kernels run, and copied back by {@link #finish}.
 */
final class CudaKernelPass implements AutoCloseable {
  private static final int SEGMENT_BYTES = 2 * Long.BYTES;

  final PinnedStagingBuffers staging;
  private final CudaWorkspace workspace;
  private final List<DeviceAllocationTracker.Block> scratch = new ArrayList<>();
  private final List<Runnable> copiesBack = new ArrayList<>();

  /** Keeps the tensors reachable, so that their memory is not freed while the device uses it. */
  private final List<Tensor> operands = new ArrayList<>();

  private boolean finished;

  private record Segment(long end, long origin) {}

  CudaKernelPass(CudaWorkspace workspace) {
    this.workspace = workspace;
    staging = workspace.staging;
  }

  /** See {@link KernelLauncher#launch}. */
  void launch(String kernel, long work, long perBlock, Object... arguments) {
    workspace.launcher.launch(kernel, work, perBlock, arguments);
  }

  /**
   * Allocates memory that lasts until the pass ends. It is aligned for any load, and its contents
   * are undefined.
   */
  long allocateScratch(long bytes) {
    DeviceAllocationTracker.Block block = workspace.pool.acquire(bytes);
    scratch.add(block);
    return block.address();
  }

  long allocateZeros(long bytes) {
    long address = allocateScratch(bytes);
    staging.clear(address, bytes);
    return address;
  }

  /** Uploads one fixed-size record per item, and returns the table's address. */
  <T> long uploadTable(List<T> items, int itemBytes, BiConsumer<T, ByteBuffer> write) {
    long address = allocateScratch((long) items.size() * itemBytes);
    staging.upload(
        address,
        items.size(),
        itemBytes,
        (bytes, first, count) ->
            items
                .subList((int) first, (int) first + count)
                .forEach(item -> write.accept(item, bytes)));
    return address;
  }

  /** Waits for the kernels, and downloads an int that they wrote. */
  int readInt(long address) {
    int[] word = new int[1];
    staging.download(address, 1, Integer.BYTES, (bytes, first, count) -> word[0] = bytes.getInt());
    return word[0];
  }

  DeviceTensorDescriptor input(Tensor tensor) {
    return describe(tensor, true, false);
  }

  /**
   * Describes a tensor whose elements the kernels overwrite completely, so it need not be uploaded.
   */
  DeviceTensorDescriptor output(Tensor tensor) {
    return describe(tensor, false, true);
  }

  DeviceTensorDescriptor inputOutput(@Nullable Tensor tensor) {
    return tensor == null ? DeviceTensorDescriptor.NONE : describe(tensor, true, true);
  }

  private DeviceTensorDescriptor describe(Tensor tensor, boolean reads, boolean writes) {
    operands.add(tensor);
    List<Segment> segments = new ArrayList<>();
    Set<CUstream> streams = new HashSet<>();
    for (TensorMemoryExtent extent : SegmentedTensor.cast(tensor).extents()) {
      long address;
      if (extent.buffer() instanceof CudaBuffer buffer
          && buffer.device() == workspace.cudaDevice.index) {
        address = buffer.beginAccess(extent.first());
        Optional.ofNullable(buffer.stream()).ifPresent(streams::add);
      } else {
        address = stageOnDevice(tensor.slice(extent.start(), extent.length()), reads, writes);
      }
      long origin = address - extent.start() * tensor.dataType().bytes();
      if (!segments.isEmpty() && segments.get(segments.size() - 1).origin == origin) {
        segments.remove(segments.size() - 1);
      }
      segments.add(new Segment(extent.start() + extent.length(), origin));
    }
    // Wait only now, since a framework may queue work on its stream when it is notified of an
    // access.
    streams.forEach(staging::waitForStream);
    long address =
        segments.size() == 1
            ? segments.get(0).origin
            : uploadTable(
                segments,
                SEGMENT_BYTES,
                (segment, bytes) -> bytes.putLong(segment.end).putLong(segment.origin));
    return new DeviceTensorDescriptor(address, tensor.length(), segments.size(), tensor.dataType());
  }

  private long stageOnDevice(Tensor offDevice, boolean reads, boolean writes) {
    long address = allocateScratch(offDevice.length() * offDevice.dataType().bytes());
    if (reads) {
      upload(offDevice, address);
    }
    if (writes) {
      copiesBack.add(() -> download(address, offDevice));
    }
    return address;
  }

  void upload(Tensor from, long address) {
    DataType type = from.dataType();
    staging.upload(
        address,
        from.length(),
        type.bytes(),
        (bytes, first, count) ->
            workspace.hostKernels.copy(from.slice(first, count), Tensor.wrap(bytes, type)));
  }

  void download(long address, Tensor to) {
    DataType type = to.dataType();
    staging.download(
        address,
        to.length(),
        type.bytes(),
        (bytes, first, count) ->
            workspace.hostKernels.copy(Tensor.wrap(bytes, type), to.slice(first, count)));
  }

  void finish() {
    copiesBack.forEach(Runnable::run);
    staging.await();
    finished = true;
  }

  /** Waits even after a failure, so that the device does not write to the caller's memory later. */
  @Override
  public void close() {
    if (!finished) {
      staging.await();
    }
    scratch.forEach(workspace.pool::release);
    operands.clear();
  }
}
