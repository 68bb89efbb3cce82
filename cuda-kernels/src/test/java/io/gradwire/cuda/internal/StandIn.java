package io.gradwire.cuda.internal;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.util.Optional;
import org.junit.jupiter.api.extension.ConditionEvaluationResult;
import org.junit.jupiter.api.extension.ExecutionCondition;
import org.junit.jupiter.api.extension.ExtensionContext;

/**
 * Builds and loads the stand-in driver of {@code src/test/cpp} before JCuda looks for a real one,
 * or skips the tests and says why. The native methods are its counters and switches.
 */
final class StandIn implements ExecutionCondition {
  private static final int CANNOT_BUILD = 77;
  private static final Optional<String> WHY_NOT = load();

  private static Optional<String> load() {
    if (System.getProperty("os.name").startsWith("Windows")) {
      return Optional.of("the CUDA tests need x86-64 Linux, for the stand-in driver");
    }
    try {
      Process build =
          new ProcessBuilder("bash", "src/test/cpp/build").redirectErrorStream(true).start();
      String output = new String(build.getInputStream().readAllBytes(), UTF_8).strip();
      if (build.waitFor() == CANNOT_BUILD) {
        return Optional.of(output);
      }
      assertThat(build.exitValue()).as(output).isZero();
      String folder = output.substring(output.lastIndexOf('\n') + 1);
      System.load(folder + "/libcuda.so.1");
      System.load(folder + "/blas/libcublas.so.12");
      return Optional.empty();
    } catch (IOException | InterruptedException e) {
      throw new AssertionError("the stand-in driver was not built", e);
    }
  }

  @Override
  public ConditionEvaluationResult evaluateExecutionCondition(ExtensionContext context) {
    // Maven prints no reason for a skip.
    WHY_NOT.ifPresent(
        why -> System.err.println("SKIPPED " + context.getDisplayName() + ": " + why));
    return WHY_NOT
        .map(ConditionEvaluationResult::disabled)
        .orElse(ConditionEvaluationResult.enabled(null));
  }

  /** Bytes copied between the host and any device. */
  static native long busBytes();

  /** Bytes that kernels and copies have read of the allocation that holds an address. */
  static native long bytesRead(long address);

  /** Calls of cuMemAlloc. */
  static native long allocations();

  static native long deviceBytes();

  /** Streams, events and pinned buffers. */
  static native long handles();

  /** Contexts on this thread's stack. */
  static native long contextDepth();

  static native long blasProducts();

  /** How many blocks a device runs at once, for those that are started from now on. */
  static native long setProcessors(long count);

  /** A negative limit is none. */
  static native long limitMemory(long bytes);

  /** While it is off, as at first, cuBLAS cannot make a handle. */
  static native long enableBlas(boolean on);

  /** Makes a stream's later work wait until {@link #release}. */
  static native long hold(long stream);

  static native long release();
}
