package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.Span;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/** Runs each kernel where its tensors are: on a GPU if any of them is on one, and otherwise on the CPU. It allocates on the current device, which is the GPU last passed to {@link #follow} or last opened. So codec state moves to the gradient's device, and a job whose tensors are on the host never touches a GPU. */
final class PlacedKernels implements Kernels {
  private final Kernels host;
  private final boolean alwaysOnDevice;

  /** Concurrent, because other threads than the one that runs kernels may allocate. */
  private final Map<Integer, Kernels> devices = new ConcurrentHashMap<>();

  private volatile int home = SegmentedTensor.HOST;
  private volatile boolean closed;

  /**
   * Takes ownership of the host kernels.
   *
   * @param alwaysOnDevice whether kernels on host memory also run on a GPU: the current device, or GPU 0 if there is none yet
   */
  PlacedKernels(Kernels host, boolean alwaysOnDevice) {
    this.host = host;
    this.alwaysOnDevice = alwaysOnDevice;
  }

  private Kernels on(int device) {
    if (device == SegmentedTensor.HOST) {
      return host;
    }
    Kernels kernels = devices.get(device);
    if (kernels == null) {
      if (closed) {
        throw new IllegalStateException("the kernels are closed; make new ones");
      }
      kernels = Accelerators.openChecked(device, host);
      devices.put(device, kernels);
      home = device;
    }
    return kernels;
  }

  private static int deviceOf(@Nullable Tensor tensor) {
    return tensor == null ? SegmentedTensor.HOST : SegmentedTensor.cast(tensor).device();
  }

  private static int deviceOf(@Nullable Tensor first, @Nullable Tensor second) {
    return deviceOf(first) == SegmentedTensor.HOST ? deviceOf(second) : deviceOf(first);
  }

  private Kernels beside(Tensor first, @Nullable Tensor second) {
    int device = deviceOf(first, second);
    boolean sent = device == SegmentedTensor.HOST && alwaysOnDevice && first.length() > 0;
    return on(sent ? Math.max(0, home) : device);
  }

  private Kernels beside(Tensor out, List<Tensor> terms) {
    for (Tensor term : terms) {
      if (deviceOf(term) != SegmentedTensor.HOST) {
        return beside(out, term);
      }
    }
    return beside(out);
  }

  private Kernels beside(Tensor only) {
    return beside(only, only);
  }

  @Override
  public Tensor allocate(long length) {
    return on(home).allocate(length);
  }

  @Override
  public void follow(Tensor tensor) {
    beside(tensor);
    if (deviceOf(tensor) != SegmentedTensor.HOST) {
      home = deviceOf(tensor);
    }
  }

  @Override
  public Tensor adopt(Tensor own) {
    if (home == SegmentedTensor.HOST || deviceOf(own) == home || own.length() == 0) {
      return own;
    }
    Tensor moved = allocate(own.length());
    on(home).copy(own, moved);
    return moved;
  }

  @Override
  public float maxMagnitude(Tensor x) {
    return beside(x).maxMagnitude(x);
  }

  @Override
  public double sumOfSquares(Tensor x) {
    return beside(x).sumOfSquares(x);
  }

  @Override
  public long crc32c(Tensor x) {
    return on(deviceOf(x)).crc32c(x);
  }

  @Override
  public void accumulateAndSelect(
      Tensor gradient,
      Recurrence recurrence,
      @Nullable Tensor u,
      Tensor v,
      int k,
      float floor,
      Selection out) {
    beside(v, gradient).accumulateAndSelect(gradient, recurrence, u, v, k, floor, out);
  }

  @Override
  public void select(Tensor v, int k, float floor, Selection out) {
    beside(v).select(v, k, floor, out);
  }

  @Override
  public float subtractAndMask(Selection sent, Tensor v, @Nullable Tensor u) {
    return beside(v, u).subtractAndMask(sent, v, u);
  }

  @Override
  public void sumSparse(List<Selection> terms, Weights weights, Tensor out) {
    beside(out).sumSparse(terms, weights, out);
  }

  @Override
  public void sum(List<Tensor> terms, Weights weights, Tensor out) {
    beside(out, terms).sum(terms, weights, out);
  }

  @Override
  public void accumulate(Tensor gradient, Recurrence recurrence, @Nullable Tensor u, Tensor v) {
    beside(v, gradient).accumulate(gradient, recurrence, u, v);
  }

  @Override
  public void rebase(
      Tensor own,
      Tensor last,
      Tensor shared,
      @Nullable Tensor residual,
      float decay,
      float keep,
      Tensor change) {
    beside(own, last).rebase(own, last, shared, residual, decay, keep, change);
  }

  @Override
  public void extreme(List<Tensor> terms, boolean largest, Tensor out) {
    beside(out, terms).extreme(terms, largest, out);
  }

  @Override
  public void multiply(Matrix m, float[] right, float[] left) {
    beside(m.elements()).multiply(m, right, left);
  }

  @Override
  public void multiplyTransposed(Matrix m, float[] left, float[] right) {
    beside(m.elements()).multiplyTransposed(m, left, right);
  }

  @Override
  public void outerProduct(float[] left, float[] right, boolean subtract, Matrix m) {
    beside(m.elements()).outerProduct(left, right, subtract, m);
  }

  @Override
  public void gather(Tensor range, Stripes stripes, Tensor share) {
    beside(range, share).gather(range, stripes, share);
  }

  @Override
  public void scatter(Tensor share, Stripes stripes, Tensor range) {
    beside(range, share).scatter(share, stripes, range);
  }

  @Override
  public void saturate(Tensor x, float limit) {
    beside(x).saturate(x, limit);
  }

  @Override
  public void quantize(
      Tensor x, float scale, @Nullable Tensor residual, Quantizer quantizer, long seed, Span out) {
    beside(x, residual).quantize(x, scale, residual, quantizer, seed, out);
  }

  @Override
  public void sumQuantized(List<Span> terms, Quantizer quantizer, Weights weights, Tensor out) {
    beside(out).sumQuantized(terms, quantizer, weights, out);
  }

  @Override
  public boolean isFinite(Span run, Quantizer quantizer, long length) {
    return host.isFinite(run, quantizer, length);
  }

  @Override
  public void encodeDelta(Tensor x, @Nullable Tensor base, DeltaCode code, Span out) {
    beside(x, base).encodeDelta(x, base, code, out);
  }

  @Override
  public void decodeDelta(Span run, DeltaCode code, boolean adds, Tensor out) {
    beside(out).decodeDelta(run, code, adds, out);
  }

  @Override
  public void copy(Tensor from, Tensor to) {
    on(deviceOf(to, from)).copy(from, to);
  }

  @Override
  public void clear(Tensor x) {
    on(deviceOf(x)).clear(x);
  }

  @Override
  public void close() {
    closed = true;
    try (host) {
      devices.values().forEach(Kernels::close);
    }
  }
}
