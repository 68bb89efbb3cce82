package io.gradwire.cuda.internal;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.time.Duration;
import java.util.Collections;
import java.util.Locale;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.LongSupplier;
import org.jspecify.annotations.Nullable;
import org.slf4j.LoggerFactory;

/** The device resources of one {@link CudaKernels}: a stream, scratch memory, and the tensors that it allocated. Any thread may run a pass. Passes run one at a time, and each has finished on the device when it returns. */
final class Workspace implements AutoCloseable {

  final Gpu gpu;
  final Kernels host;
  final Conveyor conveyor;
  final Launcher launcher;
  final Pool pool;
  final Blas blas;
  private final Set<DeviceHeap.Block> allocated = Collections.newSetFromMap(new WeakHashMap<>());
  private DeviceHeap.@Nullable Block lasting;
  private volatile @Nullable Throwable failure;
  private boolean closed;

  Workspace(Gpu gpu, Kernels host, Duration deadline, long maxIdleBytes) {
    this.gpu = gpu;
    this.host = host;
    try (Gpu.Current current = gpu.enter()) {
      Program program = gpu.program();
      conveyor = new Conveyor(gpu, deadline);
      launcher = new Launcher(program, conveyor.stream);
    }
    pool = new Pool(gpu.heap, maxIdleBytes);
    blas = new Blas(conveyor.stream);
  }

  /** Running out of memory here changes nothing, and the kernels stay usable. */
  synchronized Tensor allocate(long length) {
    requireUsable();
    try (Gpu.Current current = gpu.enter()) {
      DeviceHeap.Block block = gpu.heap.allocate(length * Float.BYTES, pool::empty);
      allocated.add(block);
      run(pass -> conveyor.clear(block.address(), block.bytes));
      LongSupplier address =
          () -> {
            requireIntact();
            return block.address();
          };
      return SegmentedTensor.of(CudaBuffer.own(gpu, address), length, DataType.FLOAT32);
    }
  }

  /** Allocates scratch memory that outlives its pass, until the next call of this method. */
  long lastingScratch(long bytes) {
    giveBackLasting();
    lasting = pool.take(bytes);
    return lasting.address();
  }

  private void giveBackLasting() {
    if (lasting != null) {
      pool.give(lasting);
      lasting = null;
    }
  }

  void run(Consumer<Pass> work) {
    compute(
        pass -> {
          work.accept(pass);
          return pass;
        });
  }

  /** Runs a pass. A failed pass may leave a step half done, so afterwards no pass runs, and the state cannot be read or saved. */
  synchronized <T> T compute(Function<Pass, T> work) {
    requireUsable();
    try (Gpu.Current current = gpu.enter();
        Pass pass = new Pass(this)) {
      T result = work.apply(pass);
      pass.finish();
      gpu.heap.freeDropped();
      return result;
    } catch (RuntimeException | Error e) {
      failure = e;
      throw e;
    }
  }

  private void requireUsable() {
    if (closed) {
      throw new IllegalStateException("the kernels are closed; make new ones");
    }
    requireIntact();
  }

  private void requireIntact() {
    Throwable cause = failure;
    if (cause != null) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "an earlier pass on GPU %d failed, perhaps in the middle of a step; close this, and"
                  + " resume from a checkpoint. The failure: %s",
              gpu.index,
              cause.getMessage()),
          cause);
    }
  }

  /** After a fault the context rejects every call, and its memory is freed only when the process exits. */
  @Override
  public synchronized void close() {
    if (closed) {
      return;
    }
    closed = true;
    try (Gpu.Current current = gpu.enter()) {
      if (!gpu.heap.isAbandoned()) {
        blas.close();
        giveBackLasting();
        pool.empty();
        allocated.forEach(DeviceHeap.Block::free);
        gpu.heap.freeDropped();
        conveyor.close();
      }
    } catch (IllegalStateException e) {
      LoggerFactory.getLogger(Workspace.class)
          .warn("Memory on GPU {} was not freed, because {}", gpu.index, e.getMessage());
    }
  }
}
