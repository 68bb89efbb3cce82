package io.gradwire.compress.internal.kernel;

import java.lang.reflect.InvocationTargetException;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.slf4j.LoggerFactory;

/**
 * The kernel settings: which backend to run, and the maximum number of threads. All kernels that
 * one instance opens share its thread pool, and a worker has one instance. Thread-safe.
 */
public final class KernelChoice {
  private static final List<String> BACKENDS = List.of("auto", "scalar", "vector", "cuda");
  private static final int MAX_THREADS = 256;

  /** The kernels are limited by memory bandwidth, which a few cores saturate. */
  private static final int DEFAULT_MAX_THREADS = 8;

  private final String backend;
  private final KernelThreadPool pool;

  public KernelChoice(String backend, int threads) {
    if (!BACKENDS.contains(backend)) {
      throw new IllegalArgumentException(
          "GRADWIRE_KERNELS is \"" + backend + "\"; use one of " + String.join(", ", BACKENDS));
    }
    if (threads < 1 || threads > MAX_THREADS) {
      throw badThreads(Integer.toString(threads));
    }
    this.backend = backend;
    pool = new KernelThreadPool(threads);
  }

  public String backend() {
    return backend;
  }

  public int threads() {
    return pool.threads();
  }

  /** Reads {@code GRADWIRE_KERNELS} and {@code GRADWIRE_THREADS}. */
  public static KernelChoice from(Map<String, String> environment) {
    String backend =
        environment.getOrDefault("GRADWIRE_KERNELS", "").strip().toLowerCase(Locale.ROOT);
    String threads = environment.getOrDefault("GRADWIRE_THREADS", "").strip();
    if (!threads.matches("\\d{0,9}")) {
      throw badThreads(threads);
    }
    int cores = Math.min(DEFAULT_MAX_THREADS, Runtime.getRuntime().availableProcessors());
    return new KernelChoice(
        backend.isEmpty() ? "auto" : backend,
        threads.isEmpty() ? cores : Integer.parseInt(threads));
  }

  private static IllegalArgumentException badThreads(String text) {
    return new IllegalArgumentException(
        "GRADWIRE_THREADS is \"" + text + "\"; use a whole number from 1 to " + MAX_THREADS);
  }

  /**
   * Creates kernels, which the caller closes.
   *
   * @throws IllegalStateException with the reason, if the backend cannot run here
   */
  public Kernels open() {
    requireUsable();
    Kernels host = new CpuKernels(loops(), pool);
    boolean dispatching = isCuda() || (backend.equals("auto") && AcceleratorLoader.isPresent());
    return dispatching ? new DispatchingKernels(host, isCuda()) : host;
  }

  /** The backend that handles host memory in this JVM, such as {@code vector-256}. */
  public String resolvedName() {
    requireUsable();
    return isCuda() ? backend : loops().name();
  }

  private boolean isCuda() {
    return backend.equals("cuda");
  }

  private void requireUsable() {
    if (isCuda() && AcceleratorLoader.unavailableReason().isPresent()) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "GRADWIRE_KERNELS is cuda, but %s. With GRADWIRE_KERNELS=auto the CPU is used",
              AcceleratorLoader.unavailableReason().get()));
    }
  }

  private KernelLoops loops() {
    return switch (backend) {
      case "scalar" -> new ScalarLoops();
      case "vector" -> vectorLoops();
      default -> FastestLoops.LOOPS;
    };
  }

  private static KernelLoops vectorLoops() {
    Module vectors = ModuleLayer.boot().findModule("jdk.incubator.vector").orElse(null);
    if (vectors == null) {
      throw new IllegalStateException(
          "the vector kernels need a JVM flag: start java with --add-modules jdk.incubator.vector");
    }
    KernelChoice.class.getModule().addReads(vectors); // module-info does not require it.
    try {
      return Class.forName(KernelChoice.class.getPackageName() + ".VectorBackend")
          .asSubclass(KernelLoops.class)
          .getDeclaredConstructor()
          .newInstance();
    } catch (ReflectiveOperationException | LinkageError e) {
      Throwable cause = e instanceof InvocationTargetException ? e.getCause() : e;
      throw new IllegalStateException("the vector kernels cannot run here: " + cause, e);
    }
  }

  /** Probes once per JVM, so that the fallback warning is logged once. */
  private static final class FastestLoops {
    static final KernelLoops LOOPS = probe();

    private static KernelLoops probe() {
      try {
        return vectorLoops();
      } catch (IllegalStateException e) {
        LoggerFactory.getLogger(KernelChoice.class)
            .warn("Using the slower scalar kernels, because {}", e.getMessage());
        return new ScalarLoops();
      }
    }
  }
}
