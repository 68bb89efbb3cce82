package io.gradwire.cuda.internal;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.LocalGroup;
import io.gradwire.compress.Compressor;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.kernel.AcceleratorLoader;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.testkit.internal.codec.CodecTestInputs;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import jcuda.driver.JCudaDriver;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Tests GPU tensors as a framework author uses them, with the kernel backend left on {@code auto}.
 */
@ExtendWith(StandIn.class)
@Tag("slow")
class DeviceTensorTest {
  private static final String DGC = "dgc:momentum=0.9,density=0.001";
  private static final int LENGTH = 400_000;

  private final FakeFramework framework = new FakeFramework(1);

  @AfterEach
  void close() {
    StandIn.limitMemory(-1);
    StandIn.release();
    framework.close();
    assertThat(StandIn.contextDepth()).as("contexts left on the caller's thread").isZero();
  }

  private static Compressor compressor(String spec, int length, String form) {
    return CodecSpec.parse(spec).codec(Layout.flat(length), new KernelChoice(form, 1));
  }

  /** The first step has no threshold estimate yet. */
  @ParameterizedTest
  @ValueSource(strings = {DGC, DGC + ",clip=1"})
  void aDgcStepMovesUnderOnePercentAndReadsTheGradientTwice(String spec) {
    long bytes = (long) LENGTH * Float.BYTES;
    long address = framework.allocate(bytes);
    Tensor gradient = framework.wrap(address, LENGTH, DataType.FLOAT32);
    try (Compressor compressor = compressor(spec, LENGTH, "auto")) {
      // The self-test at first use is not part of a step.
      try (Compressor first = compressor("none", 1, "auto")) {
        first.compress(gradient.slice(0, 1));
      }
      for (int step = 0; step < 4; step++) {
        gradient.write(0, LocalGroup.gaussian(step, LENGTH), 0, LENGTH);
        long bus = StandIn.busBytes();
        long read = StandIn.bytesRead(address);
        compressor.decompress(compressor.compress(gradient), gradient);
        assertThat(StandIn.busBytes() - bus).as("bytes on the bus").isBetween(1L, bytes / 100);
        assertThat(StandIn.bytesRead(address) - read).as("bytes read").isEqualTo(2 * bytes);
      }
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {DGC, "int4", "int8; embed=topk"})
  void aSteadyStepAllocatesNothingAndClosingFreesAll(String spec) {
    Layout layout = CodecTestInputs.layout(30_000);
    Tensor gradient = framework.tensor(LocalGroup.gaussian(1, (int) layout.length()));
    long handles = StandIn.handles();
    long bytes = StandIn.deviceBytes();
    try (Compressor compressor = CodecSpec.parse(spec).codec(layout, new KernelChoice("auto", 1))) {
      compressor.decompress(compressor.compress(gradient), gradient);
      long allocations = StandIn.allocations();
      for (int step = 0; step < 3; step++) {
        compressor.decompress(compressor.compress(gradient), gradient);
      }
      assertThat(StandIn.allocations()).isEqualTo(allocations);
      assertThat(StandIn.deviceBytes()).isGreaterThan(bytes);
    }
    assertThat(StandIn.deviceBytes()).isEqualTo(bytes);
    assertThat(StandIn.handles()).isEqualTo(handles);
  }

  @Test
  void tensorsOnTheHostLeaveTheGpuAlone() {
    long allocations = StandIn.allocations();
    long bus = StandIn.busBytes();
    try (Compressor compressor = compressor(DGC, 5000, "auto")) {
      Tensor gradient = Tensor.wrap(LocalGroup.gaussian(1, 5000));
      compressor.decompress(compressor.compress(gradient), gradient);
    }
    assertThat(List.of(StandIn.allocations(), StandIn.busBytes()))
        .containsExactly(allocations, bus);
  }

  @ParameterizedTest
  @ValueSource(strings = {"auto", "scalar"})
  void anAccessWaitsForTheCallersStream(String form) {
    float[] values = LocalGroup.gaussian(1, 5000);
    long source = framework.allocate(20_000);
    long target = framework.allocate(20_000);
    framework.wrap(source, 5000, DataType.FLOAT32).write(0, values, 0, 5000);
    Tensor gradient = framework.wrap(target, 5000, DataType.FLOAT32);
    try (Compressor tested = compressor("int8", 5000, form);
        Compressor reference = compressor("int8", 5000, "scalar")) {
      framework.copyLater(source, target, 20_000);
      byte[] frame =
          CompletableFuture.supplyAsync(() -> tested.compress(gradient).toByteArray()).join();
      assertThat(frame).isEqualTo(reference.compress(Tensor.wrap(values)).toByteArray());
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {DGC, "int4"})
  void aCheckpointMovesFromTheCpuToAGpuAndBack(String spec, @TempDir Path folder) {
    Path file = folder.resolve("state");
    int length = 60_000;
    try (Compressor unbroken = compressor(spec, length, "scalar")) {
      for (int life = 0; life < 3; life++) {
        try (Compressor restored = compressor(spec, length, "auto")) {
          if (life > 0) {
            restored.restore(file);
          }
          for (int step = 0; step < 2; step++) {
            float[] values = LocalGroup.gaussian(2 * life + step, length);
            Tensor gradient = life == 1 ? framework.tensor(values) : Tensor.wrap(values);
            long bus = StandIn.busBytes();
            Frame frame = restored.compress(gradient);
            assertThat(frame.toByteArray())
                .isEqualTo(unbroken.compress(Tensor.wrap(values)).toByteArray());
            if (step > 0) {
              assertThat(StandIn.busBytes() - bus)
                  .as("once the state has moved")
                  .isLessThan(length);
            }
          }
          restored.save(file);
        }
      }
    }
  }

  @Test
  void runningOutOfMemoryForStateSaysSoAndLosesNothing() {
    float[] values = LocalGroup.gaussian(1, LENGTH);
    Tensor gradient = framework.tensor(values);
    try (Compressor compressor = compressor(DGC, LENGTH, "auto");
        Compressor reference = compressor(DGC, LENGTH, "scalar")) {
      byte[] expected = reference.compress(Tensor.wrap(values)).toByteArray();
      compressor.decompress(Frame.of(expected), framework.tensor(values));
      StandIn.limitMemory(StandIn.deviceBytes() + 2_000_000);
      assertThatThrownBy(() -> compressor.compress(gradient))
          .isInstanceOf(IllegalStateException.class)
          .hasMessageContainingAll(
              "GPU 1 is out of memory", "needs 1.5 MiB more", "GRADWIRE_KERNELS=vector");
      StandIn.limitMemory(-1);
      assertThat(compressor.compress(gradient).toByteArray()).isEqualTo(expected);
    }
  }

  @Test
  void afterAPassHasFailedHalfAStepIsNeitherUsedNorSaved(@TempDir Path folder) {
    Tensor gradient = framework.tensor(LocalGroup.gaussian(1, LENGTH));
    try (Compressor compressor = compressor("int8", LENGTH, "auto");
        Compressor small = compressor("none", 1, "auto")) {
      small.compress(gradient.slice(0, 1));
      StandIn.limitMemory(StandIn.deviceBytes() + 1_700_000);
      assertThatThrownBy(() -> compressor.compress(gradient))
          .hasMessageStartingWith("GPU 1 is out of memory");
      StandIn.limitMemory(-1);
      assertThatThrownBy(() -> compressor.compress(gradient))
          .hasMessageContainingAll("an earlier pass", "resume from a checkpoint", "out of memory");
      assertThatThrownBy(() -> compressor.save(folder.resolve("state")))
          .hasMessageContaining("an earlier pass");
      assertThat(folder).isEmptyDirectory();
    }
  }

  @Test
  void restoredStateTakesNoMoreMemoryThanFreshState(@TempDir Path folder) {
    Tensor gradient = framework.tensor(LocalGroup.gaussian(1, 60_000));
    long before = StandIn.deviceBytes();
    try (Compressor fresh = compressor(DGC, 60_000, "auto");
        Compressor restored = compressor(DGC, 60_000, "auto")) {
      fresh.compress(gradient);
      long each = StandIn.deviceBytes() - before;
      fresh.save(folder.resolve("state"));
      restored.restore(folder.resolve("state"));
      restored.compress(gradient);
      assertThat(StandIn.deviceBytes() - before).isLessThanOrEqualTo(2 * each);
    }
  }

  @Test
  void unreachableStateIsFreedWhenMemoryRunsOut(@TempDir Path folder) {
    Tensor gradient = framework.tensor(LocalGroup.gaussian(1, 200_000));
    try (Compressor compressor = compressor("int8", 200_000, "auto")) {
      compressor.compress(gradient);
      compressor.save(folder.resolve("state"));
      long limit = StandIn.limitMemory(StandIn.deviceBytes() + 3 * 800_000);
      for (int restores = 0; restores < 5; restores++) {
        compressor.restore(folder.resolve("state"));
      }
      assertThat(StandIn.deviceBytes()).isLessThanOrEqualTo(limit);
    }
  }

  @Test
  void aStreamThatNeverFinishesTimesOut() {
    Tensor gradient = framework.tensor(new float[8]);
    try (Kernels host = new KernelChoice("scalar", 1).open();
        Kernels kernels =
            new CudaKernels(new CudaWorkspace(new CudaDevice(1), host, Duration.ofMillis(20), 0))) {
      StandIn.hold(framework.stream());
      Thread.currentThread().interrupt();
      assertThatThrownBy(() -> kernels.maxMagnitude(gradient))
          .hasMessageContaining("GPU 1 has not finished its work in 20 ms");
      assertThat(Thread.interrupted()).as("the interrupt is kept").isTrue();
      long bytes = StandIn.deviceBytes();
      kernels.close();
      assertThat(StandIn.deviceBytes()).as("what the waiting work may write").isEqualTo(bytes);
    }
  }

  @Test
  void workQueuedByTheBeforeUseHookRunsFirst() {
    long source = framework.allocate(4);
    long target = framework.allocate(4);
    framework.wrap(source, 1, DataType.FLOAT32).write(0, new float[] {9}, 0, 1);
    Tensor lazy =
        AcceleratorLoader.require()
            .wrap(
                1,
                target,
                1,
                DataType.FLOAT32,
                framework.stream(),
                () -> framework.copyLater(source, target, 4));
    try (Kernels kernels = new KernelChoice("auto", 1).open()) {
      assertThat(kernels.maxMagnitude(Tensor.concat(List.of(framework.tensor(new float[1]), lazy))))
          .isEqualTo(9);
    }
  }

  @Test
  void stateFollowsTheGradientFromGpuToGpuAndBack() {
    float[] values = LocalGroup.gaussian(1, 50_000);
    try (FakeFramework first = new FakeFramework(0);
        Compressor compressor = compressor(DGC, values.length, "auto")) {
      for (Tensor gradient :
          List.of(first.tensor(values), framework.tensor(values), first.tensor(values))) {
        compressor.compress(gradient);
        long bus = StandIn.busBytes();
        compressor.compress(gradient);
        assertThat(StandIn.busBytes() - bus).isLessThan(2000);
      }
    }
  }

  @Test
  void memoryOfClosedKernelsIsRefused() {
    Tensor state;
    try (Kernels kernels = new KernelChoice("auto", 1).open()) {
      kernels.useDeviceOf(framework.tensor(new float[1]));
      state = kernels.allocate(4);
      assertThat(state).hasToString("Tensor[4 FLOAT32 on GPU 1]");
    }
    assertThatThrownBy(() -> CodecTestInputs.values(state)).hasMessageContaining("was freed");
  }

  @Test
  void aRangeOutsideDeviceMemoryIsRefused() {
    long address = framework.allocate(400);
    Map<String, Runnable> wraps =
        Map.of(
            "there is no GPU 2", () -> Tensor.wrapDevice(2, address, 1, DataType.FLOAT32),
            "is on GPU 1, not on GPU 0", () -> Tensor.wrapDevice(0, address, 1, DataType.FLOAT32),
            "the end of 101 elements", () -> Tensor.wrapDevice(1, address, 101, DataType.FLOAT32),
            "in no GPU's memory", () -> Tensor.wrapDevice(1, 0, 1, DataType.FLOAT32),
            "not aligned", () -> Tensor.wrapDevice(1, address + 2, 1, DataType.FLOAT32),
            "the length is -1", () -> Tensor.wrapDevice(1, address, -1, DataType.FLOAT32),
            "cudaStreamPerThread", () -> Tensor.wrapDevice(1, address, 1, DataType.FLOAT32, 2));
    wraps.forEach(
        (words, wrap) ->
            assertThatThrownBy(wrap::run)
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining(words));
    assertThat(Tensor.wrapDevice(1, address, 200, DataType.BFLOAT16).length()).isEqualTo(200);
  }

  @Test
  void anotherLibraryMaySwitchJcudaToExceptions() {
    JCudaDriver.setExceptionsEnabled(true);
    try {
      assertThat(CodecTestInputs.values(framework.tensor(new float[] {7}))).containsExactly(7);
      assertThatThrownBy(() -> Tensor.wrapDevice(1, 8, 1, DataType.FLOAT32))
          .isInstanceOf(IllegalArgumentException.class);
    } finally {
      JCudaDriver.setExceptionsEnabled(false);
    }
  }
}
