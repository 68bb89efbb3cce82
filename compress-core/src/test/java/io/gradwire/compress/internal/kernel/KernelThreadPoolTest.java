package io.gradwire.compress.internal.kernel;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.Tensor;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class KernelThreadPoolTest {
  private static final int THREADS = 3;

  private final KernelChoice choice = new KernelChoice("scalar", THREADS);
  private final Tensor ones = ones(THREADS * Kernels.SQUARE_BLOCK);

  private static Tensor ones(int length) {
    float[] values = new float[length];
    Arrays.fill(values, 1);
    return Tensor.wrap(values);
  }

  @Test
  void theKernelsOfOneChoiceShareThreadsThatEndOnClose() throws InterruptedException {
    Set<Thread> before = Thread.getAllStackTraces().keySet();
    List<Kernels> opened = Stream.generate(choice::open).limit(6).toList();
    opened.forEach(kernels -> kernels.sumOfSquares(ones));
    List<Thread> started =
        Thread.getAllStackTraces().keySet().stream()
            .filter(
                thread -> thread.getName().equals("gradwire-kernels") && !before.contains(thread))
            .toList();
    assertThat(started).hasSize(THREADS - 1);

    opened.forEach(Kernels::close);
    for (Thread thread : started) {
      thread.join(10_000);
      assertThat(thread.isAlive()).isFalse();
    }
  }

  @Test
  void kernelsKeepWorkingWhileOthersOfTheSameChoiceRunAndClose() throws Exception {
    CompletableFuture<Void> others =
        CompletableFuture.runAsync(
            () -> {
              for (int i = 0; i < 20; i++) {
                try (Kernels kernels = choice.open()) {
                  assertThat(kernels.maxMagnitude(ones)).isEqualTo(1);
                }
              }
            });
    try (Kernels kernels = choice.open()) {
      for (int i = 0; i < 20; i++) {
        assertThat(kernels.sumOfSquares(ones)).isEqualTo((double) ones.length());
      }
    }
    others.get(60, TimeUnit.SECONDS);
  }
}
