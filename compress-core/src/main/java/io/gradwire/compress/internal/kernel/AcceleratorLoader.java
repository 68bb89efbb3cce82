package io.gradwire.compress.internal.kernel;

import java.io.File;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.ServiceConfigurationError;
import java.util.ServiceLoader;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Finds the {@link Accelerator} and checks its devices. It searches once per JVM, because a native
 * library loads only once.
 */
public final class AcceleratorLoader {
  /** Long enough that every kernel spans several blocks and ends in a partial one. */
  private static final int SELF_TEST_LENGTH = 20_011;

  private static final String CPU_FALLBACK_MESSAGE = "Compressing on the CPU, because {}";

  private static final AtomicBoolean FALLBACK_LOGGED = new AtomicBoolean();

  /** The self-test result of each device that has been used. */
  private static final Map<Integer, KernelParityCheck> SELF_TEST_RESULTS =
      new ConcurrentHashMap<>();

  private AcceleratorLoader() {}

  /** The result of the search: a working accelerator, or the reason why there is none. */
  private record SearchResult(@Nullable Accelerator found, boolean installed, String reason) {
    static final SearchResult RESULT = run();

    private static SearchResult run() {
      try {
        Optional<Accelerator> provider =
            ServiceLoader.load(Accelerator.class, Accelerator.class.getClassLoader()).findFirst();
        if (provider.isEmpty()) {
          return new SearchResult(
              null, false, "gradwire-cuda-kernels is not on the class path; add that dependency");
        }
        provider.get().probe();
        return new SearchResult(provider.get(), true, "");
      } catch (IllegalStateException e) {
        return new SearchResult(null, true, String.valueOf(e.getMessage()));
      } catch (ServiceConfigurationError | LinkageError e) {
        return new SearchResult(
            null,
            true,
            "gradwire-cuda-kernels cannot be loaded (" + e + "); add its dependencies too");
      }
    }
  }

  /** The reason why no GPU can be used, or empty if one can. */
  public static Optional<String> unavailableReason() {
    return SearchResult.RESULT.found == null
        ? Optional.of(SearchResult.RESULT.reason)
        : Optional.empty();
  }

  /** Returns the accelerator, or throws an {@link IllegalStateException} with the reason. */
  public static Accelerator require() {
    Accelerator found = SearchResult.RESULT.found;
    if (found == null) {
      throw new IllegalStateException("no GPU can be used: " + SearchResult.RESULT.reason);
    }
    return found;
  }

  /**
   * Whether a GPU can be used. If the machine seems to have one that does not work, the first call
   * logs why.
   */
  static boolean isPresent() {
    SearchResult search = SearchResult.RESULT;
    if (search.found == null && search.installed && !FALLBACK_LOGGED.getAndSet(true)) {
      Logger log = LoggerFactory.getLogger(AcceleratorLoader.class);
      if (isGpuExpected()) {
        log.info(CPU_FALLBACK_MESSAGE, search.reason);
      } else {
        log.debug(CPU_FALLBACK_MESSAGE, search.reason);
      }
    }
    return search.found != null;
  }

  /**
   * Looks for signs of NVIDIA's driver on Linux, WSL and Windows, or of a GPU given to this job.
   */
  private static boolean isGpuExpected() {
    Map<String, String> variables = System.getenv();
    return !variables.getOrDefault("CUDA_VISIBLE_DEVICES", "").matches("|-1|NoDevFiles")
        || Stream.of(
                "/dev/nvidiactl",
                "/usr/lib/wsl/lib/libcuda.so.1",
                variables.getOrDefault("SystemRoot", "") + "/System32/nvcuda.dll")
            .anyMatch(name -> new File(name).exists());
  }

  /**
   * Opens a device's kernels. Throws if they differed from the scalar kernels in the self-test at
   * first use.
   */
  static Kernels openChecked(int device, Kernels host) {
    Optional<String> fault =
        SELF_TEST_RESULTS.computeIfAbsent(device, unused -> selfTest(device, host)).fault();
    if (fault.isPresent()) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "GPU %d computes other results than the scalar kernels (%s), so gradwire does not use"
                  + " it; run gradwire doctor, update the driver, or set GRADWIRE_KERNELS=vector",
              device,
              fault.get()));
    }
    return require().open(device, host);
  }

  private static KernelParityCheck selfTest(int device, Kernels host) {
    try (Kernels kernels = require().open(device, host)) {
      return KernelParityCheck.check(kernels, SELF_TEST_LENGTH);
    }
  }
}
