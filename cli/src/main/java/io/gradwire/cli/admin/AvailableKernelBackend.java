package io.gradwire.cli.admin;

import io.gradwire.compress.internal.kernel.AcceleratorLoader;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.function.Function;

/**
 * A kernel backend that can run on this machine, for {@code doctor} and {@code bench kernels}.
 *
 * @param choice opens kernels that use this backend for tensors in its memory
 * @param device the GPU's number, or {@link SegmentedTensor#HOST}
 */
public record AvailableKernelBackend(String name, KernelChoice choice, int device) {
  /** Lists the scalar backend, the Vector API backend if it is available, and each GPU. */
  public static List<AvailableKernelBackend> listAll(int threads) {
    List<AvailableKernelBackend> backends = new ArrayList<>(List.of(onHost("scalar", threads)));
    if (whyNoVectors().isEmpty()) {
      backends.add(onHost("vector", threads));
    }
    if (AcceleratorLoader.unavailableReason().isEmpty()) {
      for (int device = 0; device < AcceleratorLoader.require().deviceCount(); device++) {
        backends.add(
            new AvailableKernelBackend(
                "cuda:" + device, new KernelChoice("auto", threads), device));
      }
    }
    return backends;
  }

  private static AvailableKernelBackend onHost(String backend, int threads) {
    KernelChoice choice = new KernelChoice(backend, threads);
    return new AvailableKernelBackend(choice.resolvedName(), choice, SegmentedTensor.HOST);
  }

  public static Optional<String> whyNoVectors() {
    try {
      onHost("vector", 1);
      return Optional.empty();
    } catch (IllegalStateException e) {
      return Optional.of(String.valueOf(e.getMessage()));
    }
  }

  /**
   * Runs {@code work} with kernels that allocate in this backend's memory, and then closes them.
   * The kernels have not been self-tested.
   */
  public <T> T withKernels(Function<Kernels, T> work) {
    try (Kernels host = choice.open()) {
      if (device == SegmentedTensor.HOST) {
        return work.apply(host);
      }
      try (Kernels kernels = AcceleratorLoader.require().open(device, host)) {
        return work.apply(kernels);
      }
    }
  }
}
