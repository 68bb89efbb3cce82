package io.gradwire.cuda.internal;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.assertj.core.api.Assertions.offset;

import io.gradwire.Collectives;
import io.gradwire.Communicator;
import io.gradwire.GradientReducer;
import io.gradwire.GradwireException;
import io.gradwire.LocalGroup;
import io.gradwire.ReduceOp;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.testkit.internal.codec.CodecTestInputs;
import io.gradwire.training.ActivationChannel;
import io.gradwire.training.ActivationOptions;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Compares jobs in which rank 0 has its tensors on a GPU with the same jobs on CPUs only. */
@ExtendWith(StandIn.class)
@Tag("slow")
class MixedJobTest {
  private static final Layout LAYOUT = CodecTestInputs.layout(33_000);
  private static final int LENGTH = (int) LAYOUT.length();

  private final FakeFramework framework = new FakeFramework(0);

  @AfterEach
  void close() {
    StandIn.enableBlas(false);
    StandIn.limitMemory(-1);
    framework.close();
  }

  private interface Job {
    List<Tensor> run(Communicator world, Function<float[], Tensor> place);
  }

  private List<float[]> run(int size, boolean onGpu, Job job) {
    return LocalGroup.run(
        size,
        Map.of("GRADWIRE_KERNELS", onGpu ? "auto" : "scalar"),
        world ->
            CodecTestInputs.values(
                Tensor.concat(
                    job.run(
                        world, onGpu && world.rank() == 0 ? framework::tensor : Tensor::wrap))));
  }

  private static Job training(String spec) {
    return (world, place) -> {
      List<Tensor> results = new ArrayList<>();
      try (GradientReducer reducer = world.reducer("model", LAYOUT, Compression.parse(spec))) {
        for (int step = 0; step < 3; step++) {
          results.add(place.apply(LocalGroup.gaussian(10 * step + world.rank(), LENGTH)));
          reducer.reduce(results.get(step), 3 + world.rank());
        }
      }
      return results;
    };
  }

  @ParameterizedTest
  @CsvSource({"none, 0", "none, 1", "direct, 0", "direct, 1", "aqsgd, 0", "aqsgd, 1"})
  void aStageOnAGpuGetsTheSameActivationsAndGradients(String spec, int earlier) {
    Job job =
        (world, place) -> {
          ActivationOptions options = ActivationOptions.of(spec);
          List<Tensor> results = new ArrayList<>();
          try (ActivationChannel end =
              world.rank() == earlier
                  ? ActivationChannel.toNext(world, 1 - earlier, options)
                  : ActivationChannel.fromPrevious(world, earlier, options)) {
            for (int step = 0; step < 3; step++) {
              float[] values = LocalGroup.gaussian(step, 3 * 301);
              values[400] = step == 1 ? 1e30f : 0;
              Tensor tensor = place.apply(values);
              if (end instanceof ActivationChannel.Upstream up) {
                up.send(new long[] {step, 1, 0}, new long[] {301}, tensor).join();
                up.receive(tensor);
              } else if (end instanceof ActivationChannel.Downstream down) {
                down.receive(tensor);
                down.send(tensor).join();
              }
              results.add(tensor);
            }
          }
          return results;
        };
    assertThat(run(2, true, job).toArray()).isEqualTo(run(2, false, job).toArray());
  }

  private void requireSameBits(int size, Job job) {
    long allocations = StandIn.allocations();
    List<float[]> mixed = run(size, true, job);
    assertThat(StandIn.allocations() - allocations).as("more than the tensors").isGreaterThan(3);
    List<float[]> plain = run(size, false, job);
    for (int rank = 0; rank < size; rank++) {
      assertThat(Arrays.mismatch(mixed.get(rank), plain.get(rank)))
          .as("rank %d", rank)
          .isEqualTo(-1);
    }
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          2 | none
          2 | dgc:momentum=0.9,density=0.001,clip=5
          3 | dgc:momentum=0.9,exchange=owners
          2 | int4:rounding=stochastic
          3 | sign:exchange=owners
          2 | bf16
          2 | lz4
          2 | powersgd
          2 | int8; embed=topk
          """)
  void aGpuWorkerAndCpuWorkersAgreeBitForBit(int size, String spec) {
    requireSameBits(size, training(spec));
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "int8"})
  void aGpuWorkerAndCpuWorkersAgreeInSingleCalls(String spec) {
    requireSameBits(
        2,
        (world, place) -> {
          Collectives calls = world.compressed(Compression.parse(spec));
          List<Tensor> tensors =
              IntStream.range(0, 5)
                  .mapToObj(i -> place.apply(LocalGroup.gaussian(10L * i + world.rank(), 9000)))
                  .toList();
          calls.allReduce(tensors.get(0), ReduceOp.MAX);
          calls.allReduceAsync(tensors.get(1), ReduceOp.MEAN).join();
          calls.allToAll(tensors.get(0).split(2), tensors.get(2).split(2));
          calls.reduceScatter(tensors.get(1).split(2), tensors.get(3).slice(0, 4500), ReduceOp.SUM);
          if (world.rank() == 0) {
            calls.send(tensors.get(3), 1);
          } else {
            calls.receive(tensors.get(4), 0);
          }
          return tensors;
        });
  }

  @Test
  void aCallOnTheHostStaysThereAfterOneOnTheGpu() {
    run(
        3,
        true,
        (world, place) -> {
          Collectives calls = world.compressed(Compression.parse("int8:exchange=owners"));
          calls.allReduce(place.apply(new float[8]), ReduceOp.SUM);
          world.barrier();
          long bus = StandIn.busBytes();
          calls.allReduce(Tensor.wrap(new float[LENGTH]), ReduceOp.SUM);
          assertThat(StandIn.busBytes()).isEqualTo(bus);
          return List.of();
        });
  }

  /**
   * Only the sender's products use cuBLAS, so its different rounding cannot make the ranks diverge.
   */
  @Test
  void withCublasTheRanksStillAgreeAndAreCloseToTheCpu() {
    StandIn.enableBlas(true);
    long products = StandIn.blasProducts();
    List<float[]> mixed = run(2, true, training("powersgd"));
    assertThat(StandIn.blasProducts()).isGreaterThan(products);
    assertThat(Arrays.mismatch(mixed.get(0), mixed.get(1))).isEqualTo(-1);
    float[] plain = run(2, false, training("powersgd")).get(0);
    assertThat(mixed.get(0)).isNotEqualTo(plain).containsExactly(plain, offset(1e-3f));
  }

  @Test
  void aWorkerWhoseGpuIsFullFailsClearlyAndHangsNobody() {
    Tensor onDevice = framework.tensor(new float[LENGTH]);
    try (Kernels checked = new KernelChoice("auto", 1).open()) {
      checked.useDeviceOf(onDevice);
    }
    StandIn.limitMemory(StandIn.deviceBytes() + 30_000);
    List<Throwable> failures =
        LocalGroup.run(
            2,
            world -> {
              try (GradientReducer reducer =
                  world.reducer("model", LAYOUT, Compression.parse("topk"))) {
                return catchThrowable(
                    () ->
                        reducer.reduce(
                            world.rank() == 0 ? onDevice : Tensor.wrap(new float[LENGTH])));
              }
            });
    assertThat(failures.get(0)).hasMessageContaining("GPU 0 is out of memory");
    assertThat(failures.get(1)).isInstanceOf(GradwireException.class);
  }
}
