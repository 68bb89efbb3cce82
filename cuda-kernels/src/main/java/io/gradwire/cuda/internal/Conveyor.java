package io.gradwire.cuda.internal;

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

/** Copies between host and device on a private CUDA stream, with two alternating pinned buffers: the host fills or reads one while the other is being transferred. One thread at a time may use it, with the CUDA context current. */
final class Conveyor implements AutoCloseable {
  /** The limit for each wait, including any work on a caller's stream that this stream waits for. */
  static final Duration DEADLINE = Duration.ofMinutes(2);

  static final int STAGE_BYTES = 2 << 20;

  /** Most passes finish within this time, so waits spin first to avoid the latency of sleeping. */
  private static final long SPIN_NS = 2_000_000;

  private static final long NAP_NS = 100_000;
  private static final int ALIGNMENT = 16;

  /** Fills or reads a chunk of items in a pinned buffer. */
  interface Portion {
    void accept(ByteBuffer bytes, long first, int count);
  }

  /** A pinned buffer, with the event recorded after its last copy. */
  private record Stage(Pointer pointer, ByteBuffer bytes, CUevent copied) {}

  final CUstream stream = new CUstream();
  private final Gpu gpu;
  private final Duration deadline;
  private final Deque<Runnable> disposal = new ArrayDeque<>();
  private final List<Stage> stages;
  private final CUevent mark;

  private int current;
  private int used;

  Conveyor(Gpu gpu, Duration deadline) {
    this.gpu = gpu;
    this.deadline = deadline;
    try {
      Driver.check(
          "cuStreamCreate",
          () -> JCudaDriver.cuStreamCreate(stream, CUstream_flags.CU_STREAM_NON_BLOCKING));
      disposal.push(
          () -> Driver.check("cuStreamDestroy", () -> JCudaDriver.cuStreamDestroy(stream)));
      mark = newEvent();
      stages = List.of(newStage(), newStage());
    } catch (IllegalStateException e) {
      disposal.forEach(Runnable::run);
      throw e;
    }
  }

  private CUevent newEvent() {
    CUevent event = new CUevent();
    Driver.check(
        "cuEventCreate",
        () -> JCudaDriver.cuEventCreate(event, CUevent_flags.CU_EVENT_DISABLE_TIMING));
    disposal.push(() -> Driver.check("cuEventDestroy", () -> JCudaDriver.cuEventDestroy(event)));
    return event;
  }

  private Stage newStage() {
    Pointer pointer = new Pointer();
    Driver.check("cuMemHostAlloc", () -> JCudaDriver.cuMemHostAlloc(pointer, STAGE_BYTES, 0));
    disposal.push(() -> Driver.check("cuMemFreeHost", () -> JCudaDriver.cuMemFreeHost(pointer)));
    return new Stage(pointer, pointer.getByteBuffer(0, STAGE_BYTES), newEvent());
  }

  /** Makes later work on this stream wait for the work now queued on another stream. */
  void follow(CUstream other) {
    Driver.check(
        "cuEventRecord on the tensor's stream", () -> JCudaDriver.cuEventRecord(mark, other));
    Driver.check("cuStreamWaitEvent", () -> JCudaDriver.cuStreamWaitEvent(stream, mark, 0));
  }

  /** Uploads {@code count} items. The copy may still be in progress on return. */
  void upload(long address, long count, int width, Portion fill) {
    for (long done = 0; done < count; ) {
      if (STAGE_BYTES - used < Math.min((count - done) * width, STAGE_BYTES / 2)) {
        record(stages.get(current).copied);
        await(stages.get(1 - current).copied);
        current = 1 - current;
        used = 0;
      }
      Stage stage = stages.get(current);
      int items = (int) Math.min(count - done, (STAGE_BYTES - used) / width);
      int bytes = items * width;
      fill.accept(stage.bytes.slice(used, bytes).order(ByteOrder.LITTLE_ENDIAN), done, items);
      CUdeviceptr target = Driver.at(address + done * width);
      Pointer source = stage.pointer.withByteOffset(used);
      Driver.check(
          "cuMemcpyHtoDAsync", () -> JCudaDriver.cuMemcpyHtoDAsync(target, source, bytes, stream));
      used += (bytes + ALIGNMENT - 1) & -ALIGNMENT;
      done += items;
    }
  }

  /** Downloads {@code count} items, after the work queued so far has finished. */
  void download(long address, long count, int width, Portion read) {
    int most = STAGE_BYTES / width;
    for (long done = 0; done < count; done += most) {
      if (done == 0) {
        request(stages.get(current), address, Math.min(most, count) * width);
      }
      Stage stage = stages.get(current);
      current = 1 - current;
      used = 0;
      long next = done + most;
      if (next < count) {
        request(stages.get(current), address + next * width, Math.min(most, count - next) * width);
      }
      await(stage.copied);
      int items = (int) Math.min(most, count - done);
      read.accept(stage.bytes.slice(0, items * width).order(ByteOrder.LITTLE_ENDIAN), done, items);
    }
  }

  private void request(Stage stage, long address, long bytes) {
    Driver.check(
        "cuMemcpyDtoHAsync",
        () -> JCudaDriver.cuMemcpyDtoHAsync(stage.pointer, Driver.at(address), bytes, stream));
    record(stage.copied);
  }

  void copy(long from, long to, long bytes) {
    Driver.check(
        "cuMemcpyDtoDAsync",
        () -> JCudaDriver.cuMemcpyDtoDAsync(Driver.at(to), Driver.at(from), bytes, stream));
  }

  void clear(long address, long bytes) {
    Driver.check(
        "cuMemsetD8Async",
        () -> JCudaDriver.cuMemsetD8Async(Driver.at(address), (byte) 0, bytes, stream));
  }

  private void record(CUevent event) {
    Driver.check("cuEventRecord", () -> JCudaDriver.cuEventRecord(event, stream));
  }

  /** Waits for all the work queued so far. */
  void await() {

    record(mark);
    await(mark);
    used = 0;
  }

  /** Not interruptible, since the device may be writing to the caller's memory. */
  private void await(CUevent event) {
    long startNs = System.nanoTime();
    boolean interrupted = false;
    try {
      while (true) {
        int code = Driver.code(() -> JCudaDriver.cuEventQuery(event));
        if (code != CUresult.CUDA_ERROR_NOT_READY) {
          Driver.check("work on GPU " + gpu.index, code);
          return;
        }
        long waitedNs = System.nanoTime() - startNs;
        if (gpu.heap.isAbandoned() || waitedNs > deadline.toNanos()) {
          gpu.heap.abandon();
          throw new IllegalStateException(
              String.format(
                  Locale.ROOT,
                  "GPU %d has not finished its work in %d ms; look for a kernel or an event that"
                      + " holds up the tensor's stream, and restart the process",
                  gpu.index,
                  deadline.toMillis()));
        }
        if (waitedNs > SPIN_NS) {
          interrupted |= Thread.interrupted();
          LockSupport.parkNanos(NAP_NS);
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
    while (!disposal.isEmpty()) {
      disposal.pop().run();
    }
  }
}
