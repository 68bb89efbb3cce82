package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/**
 * Runs each kernel where its tensors are: on a GPU if any of them is on one, and otherwise on the
 * CPU. It allocates on the current device, which is the GPU last passed to {@link #useDeviceOf} or
 * last opened. So codec state moves to the gradient's device, and a job whose tensors are on the
 * host never touches a GPU.
 */
final class DispatchingKernels implements Kernels {
  private final Kernels host;
  private final boolean alwaysOnDevice;

  /** Concurrent, because other threads than the one that runs kernels may allocate. */
  private final Map<Integer, Kernels> devices = new ConcurrentHashMap<>();

  private volatile int currentDevice = SegmentedTensor.HOST;
  private volatile boolean closed;

  /**
   * Takes ownership of the host kernels.
   *
   * @param alwaysOnDevice whether kernels on host memory also run on a GPU: the current device, or
   *     GPU 0 if there is none yet
   */
  DispatchingKernels(Kernels host, boolean alwaysOnDevice) {
    this.host = host;
    this.alwaysOnDevice = alwaysOnDevice;
  }

  private Kernels forDevice(int device) {
    if (device == SegmentedTensor.HOST) {
      return host;
    }
    Kernels kernels = devices.get(device);
    if (kernels == null) {
      if (closed) {
        throw new IllegalStateException("the kernels are closed; make new ones");
      }
      kernels = AcceleratorLoader.openChecked(device, host);
      devices.put(device, kernels);
      currentDevice = device;
    }
    return kernels;
  }

  private static int deviceOf(@Nullable Tensor tensor) {
    return tensor == null ? SegmentedTensor.HOST : SegmentedTensor.cast(tensor).device();
  }

  private static int deviceOf(@Nullable Tensor first, @Nullable Tensor second) {
    return deviceOf(first) == SegmentedTensor.HOST ? deviceOf(second) : deviceOf(first);
  }

  private Kernels kernelsFor(Tensor first, @Nullable Tensor second) {
    int device = deviceOf(first, second);
    boolean offload = device == SegmentedTensor.HOST && alwaysOnDevice && first.length() > 0;
    return forDevice(offload ? Math.max(0, currentDevice) : device);
  }

  private Kernels kernelsFor(Tensor out, List<Tensor> addends) {
    for (Tensor addend : addends) {
      if (deviceOf(addend) != SegmentedTensor.HOST) {
        return kernelsFor(out, addend);
      }
    }
    return kernelsFor(out);
  }

  private Kernels kernelsFor(Tensor only) {
    return kernelsFor(only, only);
  }

  @Override
  public Tensor allocate(long length) {
    return forDevice(currentDevice).allocate(length);
  }

  @Override
  public void useDeviceOf(Tensor tensor) {
    kernelsFor(tensor);
    if (deviceOf(tensor) != SegmentedTensor.HOST) {
      currentDevice = deviceOf(tensor);
    }
  }

  @Override
  public Tensor moveToCurrentDevice(Tensor own) {
    if (currentDevice == SegmentedTensor.HOST
        || deviceOf(own) == currentDevice
        || own.length() == 0) {
      return own;
    }
    Tensor moved = allocate(own.length());
    forDevice(currentDevice).copy(own, moved);
    return moved;
  }

  @Override
  public float maxMagnitude(Tensor x) {
    return kernelsFor(x).maxMagnitude(x);
  }

  @Override
  public double sumOfSquares(Tensor x) {
    return kernelsFor(x).sumOfSquares(x);
  }

  @Override
  public long crc32c(Tensor x) {
    return forDevice(deviceOf(x)).crc32c(x);
  }

  @Override
  public void accumulateAndSelect(
      Tensor gradient,
      MomentumUpdate update,
      @Nullable Tensor u,
      Tensor v,
      int k,
      float floor,
      SparseVector out) {
    kernelsFor(v, gradient).accumulateAndSelect(gradient, update, u, v, k, floor, out);
  }

  @Override
  public void select(Tensor v, int k, float floor, SparseVector out) {
    kernelsFor(v).select(v, k, floor, out);
  }

  @Override
  public float subtractAndMask(SparseVector sent, Tensor v, @Nullable Tensor u) {
    return kernelsFor(v, u).subtractAndMask(sent, v, u);
  }

  @Override
  public void sumSparse(List<SparseVector> addends, SumCoefficients coefficients, Tensor out) {
    kernelsFor(out).sumSparse(addends, coefficients, out);
  }

  @Override
  public void sum(List<Tensor> addends, SumCoefficients coefficients, Tensor out) {
    kernelsFor(out, addends).sum(addends, coefficients, out);
  }

  @Override
  public void accumulate(Tensor gradient, MomentumUpdate update, @Nullable Tensor u, Tensor v) {
    kernelsFor(v, gradient).accumulate(gradient, update, u, v);
  }

  @Override
  public void rebase(RebaseOperands operands, RebaseRule rule) {
    kernelsFor(operands.own(), operands.baseline()).rebase(operands, rule);
  }

  @Override
  public void maxOrMin(List<Tensor> addends, boolean largest, Tensor out) {
    kernelsFor(out, addends).maxOrMin(addends, largest, out);
  }

  @Override
  public void multiply(MatrixView m, float[] right, float[] left) {
    kernelsFor(m.elements()).multiply(m, right, left);
  }

  @Override
  public void multiplyTransposed(MatrixView m, float[] left, float[] right) {
    kernelsFor(m.elements()).multiplyTransposed(m, left, right);
  }

  @Override
  public void outerProduct(float[] left, float[] right, boolean subtract, MatrixView m) {
    kernelsFor(m.elements()).outerProduct(left, right, subtract, m);
  }

  @Override
  public void gather(Tensor range, StridedPartition partition, Tensor slice) {
    kernelsFor(range, slice).gather(range, partition, slice);
  }

  @Override
  public void scatter(Tensor slice, StridedPartition partition, Tensor range) {
    kernelsFor(range, slice).scatter(slice, partition, range);
  }

  @Override
  public void saturate(Tensor x, float limit) {
    kernelsFor(x).saturate(x, limit);
  }

  @Override
  public void quantize(
      Tensor x,
      float scale,
      @Nullable Tensor residual,
      Quantizer quantizer,
      long seed,
      FrameSlice out) {
    kernelsFor(x, residual).quantize(x, scale, residual, quantizer, seed, out);
  }

  @Override
  public void sumQuantized(
      List<FrameSlice> addends, Quantizer quantizer, SumCoefficients coefficients, Tensor out) {
    kernelsFor(out).sumQuantized(addends, quantizer, coefficients, out);
  }

  @Override
  public boolean isFinite(FrameSlice encoded, Quantizer quantizer, long length) {
    return host.isFinite(encoded, quantizer, length);
  }

  @Override
  public void encodeDelta(
      Tensor x, @Nullable Tensor base, ActivationQuantizationFormat code, FrameSlice out) {
    kernelsFor(x, base).encodeDelta(x, base, code, out);
  }

  @Override
  public void decodeDelta(
      FrameSlice encoded, ActivationQuantizationFormat code, boolean adds, Tensor out) {
    kernelsFor(out).decodeDelta(encoded, code, adds, out);
  }

  @Override
  public void copy(Tensor from, Tensor to) {
    forDevice(deviceOf(to, from)).copy(from, to);
  }

  @Override
  public void clear(Tensor x) {
    forDevice(deviceOf(x)).clear(x);
  }

  @Override
  public void close() {
    closed = true;
    try (host) {
      devices.values().forEach(Kernels::close);
    }
  }
}
