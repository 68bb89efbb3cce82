package io.gradwire.cuda.internal;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.util.Optional;
import org.junit.jupiter.api.extension.ConditionEvaluationResult;
import org.junit.jupiter.api.extension.ExecutionCondition;
import org.junit.jupiter.api.extension.ExtensionContext;

/**
 * Builds and loads the emulated CUDA driver in {@code src/test/cpp} before JCuda looks for a real
 * one, or skips the tests with the reason. The native methods read the driver's counters and change
 * its settings.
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

  /** Bytes that kernels and copies have read from the allocation that contains an address. */
  static native long bytesRead(long address);

  /** The number of calls of cuMemAlloc. */
  static native long allocations();

  static native long deviceBytes();

  /** The number of live streams, events and pinned buffers. */
  static native long handles();

  /** The number of contexts on this thread's stack. */
  static native long contextDepth();

  static native long blasProducts();

  /** Sets how many blocks a device runs at once, for devices initialized from now on. */
  static native long setProcessors(long count);

  /** A negative value means no limit. */
  static native long limitMemory(long bytes);

  /** While cuBLAS is disabled, which is the default, creating a handle fails. */
  static native long enableBlas(boolean on);

  /** Makes a stream's later work wait until {@link #release}. */
  static native long hold(long stream);

  static native long release();
}
