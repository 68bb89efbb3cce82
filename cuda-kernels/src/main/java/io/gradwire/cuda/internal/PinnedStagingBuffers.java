package io.gradwire.cuda.internal;

import static io.gradwire.cuda.internal.CudaDriver.check;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.locks.LockSupport;
import jcuda.Pointer;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.CUevent;
import jcuda.driver.CUevent_flags;
import jcuda.driver.CUresult;
import jcuda.driver.CUstream;
import jcuda.driver.CUstream_flags;
import jcuda.driver.JCudaDriver;

/**
 * Copies between host and device on a private CUDA stream, with two alternating pinned buffers: the
 * host fills or reads one while the other is being transferred. One thread at a time may use it,
 * with the CUDA context current.
 */
final class PinnedStagingBuffers implements AutoCloseable {
  /**
   * The limit for each wait, including any work on a caller's stream that this stream waits for.
   */
  static final Duration DEADLINE = Duration.ofMinutes(2);

  static final int BUFFER_BYTES = 2 << 20;

  /** Most passes finish within this time, so waits spin first to avoid the latency of sleeping. */
  private static final long SPIN_NS = 2_000_000;

  private static final long SLEEP_NS = 100_000;
  private static final int ALIGNMENT = 16;

  /** Fills or reads a chunk of items in a pinned buffer. */
  interface ChunkHandler {
    void accept(ByteBuffer bytes, long first, int count);
  }

  /** A pinned buffer, with the event recorded after its last copy. */
  private record PinnedBuffer(Pointer pointer, ByteBuffer bytes, CUevent copied) {}

  final CUstream stream = new CUstream();
  private final CudaDevice cudaDevice;
  private final Duration deadline;
  private final Deque<Runnable> cleanups = new ArrayDeque<>();
  private final List<PinnedBuffer> buffers;
  private final CUevent syncEvent;

  private int current;
  private int usedBytes;

  PinnedStagingBuffers(CudaDevice cudaDevice, Duration deadline) {
    this.cudaDevice = cudaDevice;
    this.deadline = deadline;
    try {
      check(
          "cuStreamCreate",
          () -> JCudaDriver.cuStreamCreate(stream, CUstream_flags.CU_STREAM_NON_BLOCKING));
      cleanups.push(() -> check("cuStreamDestroy", () -> JCudaDriver.cuStreamDestroy(stream)));
      syncEvent = newEvent();
      buffers = List.of(newBuffer(), newBuffer());
    } catch (IllegalStateException e) {
      cleanups.forEach(Runnable::run);
      throw e;
    }
  }

  private CUevent newEvent() {
    CUevent event = new CUevent();
    check(
        "cuEventCreate",
        () -> JCudaDriver.cuEventCreate(event, CUevent_flags.CU_EVENT_DISABLE_TIMING));
    cleanups.push(() -> check("cuEventDestroy", () -> JCudaDriver.cuEventDestroy(event)));
    return event;
  }

  private PinnedBuffer newBuffer() {
    Pointer pointer = new Pointer();
    check("cuMemHostAlloc", () -> JCudaDriver.cuMemHostAlloc(pointer, BUFFER_BYTES, 0));
    cleanups.push(() -> check("cuMemFreeHost", () -> JCudaDriver.cuMemFreeHost(pointer)));
    return new PinnedBuffer(pointer, pointer.getByteBuffer(0, BUFFER_BYTES), newEvent());
  }

  /** Makes later work on this stream wait for the work now queued on another stream. */
  void waitForStream(CUstream other) {
    check(
        "cuEventRecord on the tensor's stream", () -> JCudaDriver.cuEventRecord(syncEvent, other));
    check("cuStreamWaitEvent", () -> JCudaDriver.cuStreamWaitEvent(stream, syncEvent, 0));
  }

  /** Uploads {@code count} items. The copy may still be in progress on return. */
  void upload(long address, long count, int itemBytes, ChunkHandler fill) {
    for (long done = 0; done < count; ) {
      if (BUFFER_BYTES - usedBytes < Math.min((count - done) * itemBytes, BUFFER_BYTES / 2)) {
        record(buffers.get(current).copied);
        await(buffers.get(1 - current).copied);
        current = 1 - current;
        usedBytes = 0;
      }
      PinnedBuffer buffer = buffers.get(current);
      int items = (int) Math.min(count - done, (BUFFER_BYTES - usedBytes) / itemBytes);
      int bytes = items * itemBytes;
      fill.accept(buffer.bytes.slice(usedBytes, bytes).order(ByteOrder.LITTLE_ENDIAN), done, items);
      CUdeviceptr target = CudaDriver.pointerTo(address + done * itemBytes);
      Pointer source = buffer.pointer.withByteOffset(usedBytes);
      check(
          "cuMemcpyHtoDAsync", () -> JCudaDriver.cuMemcpyHtoDAsync(target, source, bytes, stream));
      usedBytes += (bytes + ALIGNMENT - 1) & -ALIGNMENT;
      done += items;
    }
  }

  /** Downloads {@code count} items, after the work queued so far has finished. */
  void download(long address, long count, int itemBytes, ChunkHandler read) {
    int itemsPerBuffer = BUFFER_BYTES / itemBytes;
    for (long done = 0; done < count; done += itemsPerBuffer) {
      if (done == 0) {
        startDownload(buffers.get(current), address, Math.min(itemsPerBuffer, count) * itemBytes);
      }
      PinnedBuffer buffer = buffers.get(current);
      current = 1 - current;
      usedBytes = 0;
      long next = done + itemsPerBuffer;
      if (next < count) {
        startDownload(
            buffers.get(current),
            address + next * itemBytes,
            Math.min(itemsPerBuffer, count - next) * itemBytes);
      }
      await(buffer.copied);
      int items = (int) Math.min(itemsPerBuffer, count - done);
      read.accept(
          buffer.bytes.slice(0, items * itemBytes).order(ByteOrder.LITTLE_ENDIAN), done, items);
    }
  }

  private void startDownload(PinnedBuffer buffer, long address, long bytes) {
    check(
        "cuMemcpyDtoHAsync",
        () ->
            JCudaDriver.cuMemcpyDtoHAsync(
                buffer.pointer, CudaDriver.pointerTo(address), bytes, stream));
    record(buffer.copied);
  }

  void copy(long from, long to, long bytes) {
    check(
        "cuMemcpyDtoDAsync",
        () ->
            JCudaDriver.cuMemcpyDtoDAsync(
                CudaDriver.pointerTo(to), CudaDriver.pointerTo(from), bytes, stream));
  }

  void clear(long address, long bytes) {
    check(
        "cuMemsetD8Async",
        () -> JCudaDriver.cuMemsetD8Async(CudaDriver.pointerTo(address), (byte) 0, bytes, stream));
  }

  private void record(CUevent event) {
    check("cuEventRecord", () -> JCudaDriver.cuEventRecord(event, stream));
  }

  /** Waits for all the work queued so far. */
  void await() {
    record(syncEvent);
    await(syncEvent);
    usedBytes = 0;
  }

  /** Not interruptible, since the device may be writing to the caller's memory. */
  private void await(CUevent event) {
    long startNs = System.nanoTime();
    boolean interrupted = false;
    try {
      while (true) {
        int code = CudaDriver.resultCode(() -> JCudaDriver.cuEventQuery(event));
        if (code != CUresult.CUDA_ERROR_NOT_READY) {
          check("work on GPU " + cudaDevice.index, code);
          return;
        }
        long waitedNs = System.nanoTime() - startNs;
        if (cudaDevice.heap.isAbandoned() || waitedNs > deadline.toNanos()) {
          cudaDevice.heap.abandon();
          throw new IllegalStateException(
              String.format(
                  Locale.ROOT,
                  "GPU %d has not finished its work in %d ms; look for a kernel or an event that"
                      + " holds up the tensor's stream, and restart the process",
                  cudaDevice.index,
                  deadline.toMillis()));
        }
        if (waitedNs > SPIN_NS) {
          interrupted |= Thread.interrupted();
          LockSupport.parkNanos(SLEEP_NS);
        }
      }
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  @Override
  public void close() {
    while (!cleanups.isEmpty()) {
      cleanups.pop().run();
    }
  }
}
