package io.gradwire.metrics;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.withinPercentage;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.LocalGroup;
import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.telemetry.TrainingMeter;
import io.micrometer.core.instrument.Counter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.search.RequiredSearch;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.util.List;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class GradwireMetricsTest {
  private static final int LENGTH = 40_000;

  private final MeterRegistry registry = new SimpleMeterRegistry();

  private RequiredSearch meter(String name, int rank) {
    return registry.get("gradwire." + name).tag("rank", "" + rank);
  }

  private double waited(int rank, int peer) {
    Counter counter =
        registry.find("gradwire.peer.wait").tags("rank", "" + rank, "peer", "" + peer).counter();
    return counter == null ? 0 : counter.count();
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "topk:density=0.01", "int4", "powersgd:rank=1"})
  void aReducersMetersAgreeWithItsRoundAndItsResidual(String spec) {
    Layout layout = Layout.builder().add("W", 200, 200).build();
    float[] given = LocalGroup.gaussian(1, LENGTH);
    float[] sent = given.clone();

    try (Communicator world = Communicator.builder().size(1).build()) {
      new GradwireMetrics(world, Tags.of("team", "a")).bindTo(registry);
      Round round = world.reducer("m", layout, Compression.parse(spec)).reduce(Tensor.wrap(sent));

      double left =
          Math.sqrt(
              IntStream.range(0, LENGTH).mapToDouble(i -> Math.pow(given[i] - sent[i], 2)).sum());
      assertThat(meter("residual.norm", 0).tags("reducer", "m", "team", "a").gauge().value())
          .isCloseTo(left, withinPercentage(0.01));
      assertThat(meter("uncompressed", 0).tag("call", "reduce \"m\"").counter().count())
          .isEqualTo(4 * LENGTH);
      assertThat(meter("compressed", 0).counter().count()).isEqualTo(round.frameBytes());
      assertThat(meter("encode", 0).timer().totalTime(TimeUnit.NANOSECONDS))
          .isEqualTo(round.encodeTime().toNanos());
      assertThat(meter("decode", 0).timer().totalTime(TimeUnit.NANOSECONDS))
          .isEqualTo(round.decodeTime().toNanos());
    }
    assertThat(registry.find("gradwire.residual.norm").gauge()).isNull();
    assertThat(meter("wire", 0).timer().count()).isOne();
  }

  @Test
  void theStepTheEpochAndTheSamplesFollowTheModel() {
    try (Communicator world = Communicator.builder().size(1).build()) {
      new GradwireMetrics(world).bindTo(registry);
      assertThat(meter("step", 0).gauge().value()).isNaN();

      TrainingMeter.ModelReporter model = WorkerContext.of(world).newProgressReporter();
      model.onBatch(32, 7, 2);
      model.onBatch(16, 8, 2);

      assertThat(meter("step", 0).gauge().value()).isEqualTo(8);
      assertThat(meter("epoch", 0).gauge().value()).isEqualTo(2);
      assertThat(meter("samples", 0).functionCounter().count()).isEqualTo(48);
      assertThat(meter("samples.per.second", 0).gauge().value()).isPositive();
    }
  }

  @Test
  void plainCallsAndSendsCountTheirBytes() {
    LocalGroup.run(
        2,
        world -> {
          new GradwireMetrics(world).bindTo(registry);
          Tensor tensor = Tensor.wrap(new float[LENGTH]);
          assertThat(world.allReduce(tensor, ReduceOp.SUM).frameBytes()).isEqualTo(4 * LENGTH);
          if (world.rank() == 0) {
            world.compressed(Compression.parse("fp16")).sendAsync(tensor, 1).join();
          } else {
            world.compressed(Compression.parse("fp16")).receive(tensor, 0);
          }
          return assertThat(meter("socket.received", world.rank()).functionCounter().count())
              .isGreaterThan(4 * LENGTH);
        });

    assertThat(meter("compressed", 1).tag("call", "allReduce").counter().count())
        .isEqualTo(4 * LENGTH);
    assertThat(meter("uncompressed", 0).tag("call", "send").counter().count())
        .isEqualTo(4 * LENGTH);
    assertThat(meter("compressed", 0).tag("call", "send").counter().count())
        .isCloseTo(2 * LENGTH, withinPercentage(1));
  }

  @Test
  void waitsAreAttributedToTheStragglersWorldRankBeforeItArrives() {
    LocalGroup.run(
        4,
        world -> {
          new GradwireMetrics(world).bindTo(registry);
          if (world.rank() == 0) {
            return true;
          }
          try (Communicator team = world.group("team", List.of(3, 2, 1))) {
            // Owners also wait for the straggler, so the others wait for the owners' results too.
            while (world.rank() == 3 && waited(1, 3) - waited(1, 2) < 0.3) {
              LockSupport.parkNanos(1_000_000);
            }
            team.allReduce(Tensor.wrap(new float[1 << 20]), ReduceOp.SUM);
            assertThatThrownBy(() -> new GradwireMetrics(team)).hasMessageContaining("sub-group");
          }
          return true;
        });

    assertThat(waited(1, 3)).isGreaterThanOrEqualTo(0.3);
    assertThat(waited(1, 0)).isZero();
    assertThat(meter("wire", 1).tag("group", "team").timer().count()).isOne();
  }

  @Test
  void aLossShowsInTheMembersAndTheViewChanges() throws InterruptedException {
    CyclicBarrier bound = new CyclicBarrier(3);
    try (ElasticGroup group = new ElasticGroup(3, 2)) {
      group.run(
          world -> {
            world.barrier();
            new GradwireMetrics(world).bindTo(registry);
            assertThat(meter("members", world.rank()).gauge().value()).isEqualTo(3);
            bound.await();
            if (world.rank() == 2) {
              group.kill(world);
              return true;
            }
            world.barrier();
            assertThat(meter("members", world.rank()).gauge().value()).isEqualTo(2);
            assertThat(meter("view.changes", world.rank()).counter().count()).isOne();
            world.barrier();
            return true;
          });
    }
  }

  @Test
  void aRegistryThatThrowsDisturbsNoCall() {
    registry
        .config()
        .onMeterAdded(
            meter -> {
              if (meter.getId().getTag("call") != null) {
                throw new IllegalStateException("no such tag here");
              }
            });

    assertThat(
            LocalGroup.run(
                2,
                world -> {
                  new GradwireMetrics(world).bindTo(registry);
                  float[] value = {world.rank() + 3};
                  Tensor tensor = Tensor.wrap(value);
                  (world.rank() == 0 ? world.sendAsync(tensor, 1) : world.receiveAsync(tensor, 0))
                      .get();
                  world.allReduce(tensor, ReduceOp.SUM);
                  return value[0];
                }))
        .containsOnly(6f);
  }

  @Test
  void unlimitedCallNamesMakeABoundedNumberOfMeters() {
    try (Communicator world = Communicator.builder().size(1).build()) {
      new GradwireMetrics(world).bindTo(registry);
      for (int i = 0; i < 300; i++) {
        world
            .reducer("r" + i, Layout.flat(1), Compression.parse("none"))
            .reduce(Tensor.wrap(new float[1]));
      }

      assertThat(meter("wire", 0).timers()).hasSize(129);
      assertThat(meter("wire", 0).tag("call", "other").timer().count()).isEqualTo(300 - 128);
    }
  }
}
