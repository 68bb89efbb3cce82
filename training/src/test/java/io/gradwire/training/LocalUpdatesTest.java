package io.gradwire.training;

import static io.gradwire.training.LocalSgdReference.LENGTH;
import static io.gradwire.training.LocalSgdReference.descend;
import static io.gradwire.training.LocalSgdReference.initialWeights;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.assertj.core.api.Assertions.within;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.NotJoinedException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.BiFunction;
import java.util.function.IntConsumer;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests local updates on plain arrays against {@link LocalSgdReference}. */
class LocalUpdatesTest {

  private static final Layout LAYOUT = Layout.flat(LENGTH);

  @TempDir Path folder;

  private static float[] train(Communicator world, String spec, int steps, Path folder) {
    float[] x = world.rank() == 0 ? initialWeights() : new float[LENGTH];
    try (LocalUpdates local =
        LocalUpdates.open(world, "model", LAYOUT, Tensor.wrap(x), Compression.parse(spec))) {
      if (folder != null) {
        local.resume(folder);
      }
      while (local.steps() < steps) {
        descend(x, world.rank(), local.steps());
        local.step();
        if (folder != null && local.steps() % 7 == 0) {
          local.save(folder);
        }
      }
      local.finish();
    }
    return x;
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "local:density=0.05,bits=32,keep=0.5,rate=1",
        "local:every=3,density=0.1,bits=32,keep=1,decay=0.9,rate=0.8,momentum=0.5",
        "local:every=2,density=0.1,bits=32,keep=0.3,decay=0.8,overlap=false",
        "local:density=0.05,bits=32,keep=0.7,decay=0.95,lead=3,rate=2",
        "local:density=0.1,bits=32,lead=2,overlap=false",
        "diloco:every=4"
      })
  void theWeightsFollowTheEquations(String spec) {
    LocalSgdReference equations = new LocalSgdReference(spec, 2);
    float[][] own = equations.weightsAfter(11);
    List<float[]> weights =
        LocalGroup.run(
            2,
            world -> {
              float[] x = initialWeights();
              try (LocalUpdates local =
                  LocalUpdates.open(
                      world, "model", LAYOUT, Tensor.wrap(x), Compression.parse(spec))) {
                while (local.steps() < 11) {
                  descend(x, world.rank(), local.steps());
                  local.step();
                }
                assertThat(x).containsExactly(own[world.rank()], within(1e-4f));
                local.finish();
              }
              return x;
            });
    // The mean of the workers' weights goes in 8 bits.
    assertThat(weights.get(0))
        .isEqualTo(weights.get(1))
        .containsExactly(
            equations.finalWeights(), within(spec.startsWith("local") ? 0.02f : 1e-4f));
  }

  @ParameterizedTest
  @CsvSource({
    "'local:density=0.05', a a a a",
    "'local:density=0.05,exchange=owners', a a a a",
    "'local:density=0.05,every=2', a a b b",
    "'local:density=1,bits=4', a b b b"
  })
  void theResultDependsOnNeitherTheLinkNorTheKernels(String spec, String sites) {
    List<String> placed = List.of(sites.split(" "));
    List<float[]> fast = LocalGroup.run(placed, Map.of(), world -> train(world, spec, 12, null));
    List<float[]> slow =
        LocalGroup.run(
            placed,
            Map.of("GRADWIRE_LINK", "10mbit,10ms", "GRADWIRE_KERNELS", "scalar"),
            world -> train(world, spec, 12, null));
    assertThat(slow).containsOnly(fast.get(0));
    assertThat(fast).containsOnly(fast.get(0));
    assertThat(fast.get(0)).isNotEqualTo(initialWeights());
  }

  /** Rank 1 does not step until rank 0 has come back from its first exchange. */
  @Test
  void aWorkerKeepsSteppingDuringOneExchangeAndWaitsAtTheNext() {
    CountDownLatch wentOn = new CountDownLatch(1);
    AtomicBoolean otherHasStepped = new AtomicBoolean();
    LocalGroup.run(
        2,
        world -> {
          try (LocalUpdates local =
              LocalUpdates.open(
                  world,
                  "model",
                  LAYOUT,
                  Tensor.wrap(initialWeights()),
                  Compression.parse("local"))) {
            if (world.rank() == 1) {
              assertThat(wentOn.await(1, TimeUnit.MINUTES)).isTrue();
              otherHasStepped.set(true);
            }
            local.step();
            assertThat(local.lastRound()).isEmpty();
            wentOn.countDown();
            local.step();
            assertThat(otherHasStepped).isTrue();
            assertThat(local.lastRound().orElseThrow().contributors()).containsExactly(0, 1);
            local.finish();
          }
          return true;
        });
  }

  @Test
  void ranksWithUnequalStepsEndEqualAtTheHighestCount() {
    List<List<Object>> ends =
        LocalGroup.run(
            3,
            world -> {
              float[] x = initialWeights();
              try (LocalUpdates local =
                  LocalUpdates.open(
                      world,
                      "model",
                      LAYOUT,
                      Tensor.wrap(x),
                      Compression.parse("local:every=3,density=0.1"))) {
                for (int step = 0; step < 7 * world.rank(); step++) {
                  descend(x, world.rank(), step);
                  local.step();
                }
                local.finish();
                return List.of(local.steps(), Arrays.hashCode(x));
              }
            });
    assertThat(ends).containsOnly(List.of(14L, ends.get(0).get(1)));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "local:every=2,density=0.05,momentum=0.5,decay=0.9",
        "local:density=0.05,exchange=owners",
        "diloco:every=3"
      })
  void aResumedRunHasTheBitsOfAnUninterruptedOne(String spec) {
    LocalGroup.run(3, world -> train(world, spec, 7, folder.resolve("stopped")));
    assertThat(LocalGroup.run(3, world -> train(world, spec, 12, folder.resolve("stopped"))))
        .containsOnly(
            LocalGroup.run(3, world -> train(world, spec, 12, folder.resolve("straight"))).get(0));
  }

  @Test
  void aRankWithoutAFileGetsTheOuterMomentumToo() {
    LocalGroup.run(1, world -> train(world, "diloco:every=2", 7, folder.resolve("1")));
    List<float[]> weights =
        LocalGroup.run(
            2, world -> train(world, "diloco:every=2", 12, folder.resolve("" + world.rank())));
    assertThat(weights.get(0)).isEqualTo(weights.get(1));
  }

  @Test
  void statisticsEndAsTheWorkersMeanAndFrozenPartsAsTheyWere() {
    Layout layout =
        Layout.builder()
            .add("w", 2)
            .add("variance", Layout.Kind.STATISTIC, 1)
            .add("fixed", Layout.Kind.FROZEN, 1)
            .build();
    List<float[]> weights =
        LocalGroup.run(
            2,
            world -> {
              float[] x = {0, 0, 1, 7};
              try (LocalUpdates local =
                  LocalUpdates.open(
                      world,
                      "model",
                      layout,
                      Tensor.wrap(x),
                      Compression.parse("local:momentum=0.9,keep=0"))) {
                for (int step = 0; step < 3; step++) {
                  x[2] = 0.125f * (1 + world.rank());
                  local.step();
                }
                local.finish();
              }
              return x;
            });
    assertThat(weights).containsOnly(new float[] {0, 0, 0.1875f, 7});
  }

  @Test
  void theRoundingOfSixteenBitWeightsIsNoProgress() {
    LocalGroup.run(
        2,
        world -> {
          Tensor x =
              Tensor.wrap(ByteBuffer.allocate(2).order(ByteOrder.LITTLE_ENDIAN), DataType.BFLOAT16);
          float[] value = {256};
          x.write(0, value, 0, 1);
          try (LocalUpdates local =
              LocalUpdates.open(
                  world,
                  "model",
                  Layout.flat(1),
                  x,
                  Compression.parse("local:density=1,bits=32,overlap=false,rate=0.25"))) {
            // Each step moves the shared weight by less than half of the type's spacing.
            for (int step = 0; step < 8; step++) {
              x.read(0, value, 0, 1);
              x.write(0, new float[] {value[0] + 2}, 0, 1);
              local.step();
            }
            local.finish();
          }
          x.read(0, value, 0, 1);
          return assertThat(value).containsExactly(260);
        });
  }

  @Test
  void weightsThatEveryStepMakesNotFiniteAreLeftOutAndThenReported() {
    LocalGroup.run(
        2,
        world -> {
          float[] x = initialWeights();
          try (LocalUpdates local =
              LocalUpdates.open(
                  world, "model", LAYOUT, Tensor.wrap(x), Compression.parse("local"))) {
            IntConsumer spoiledStep =
                step -> {
                  x[5] = world.rank() == 1 ? Float.NaN : 0;
                  local.step();
                };
            assertThatThrownBy(() -> IntStream.range(0, 40).forEach(spoiledStep))
                .isInstanceOf(NonFiniteException.class)
                .hasMessageContaining("rank 1");
            return world.rank() == 1 ? null : assertThat(x).doesNotContain(Float.NaN);
          }
        });
  }

  @Test
  void closingReportsAFailedBackgroundExchange() {
    LocalGroup.run(
        2,
        world -> {
          LocalUpdates local =
              LocalUpdates.open(
                  world,
                  "model",
                  LAYOUT,
                  Tensor.wrap(initialWeights()),
                  Compression.parse("local"));
          if (world.rank() == 1) {
            return assertThatThrownBy(world::barrier).isInstanceOf(MismatchException.class);
          }
          local.step();
          return assertThatThrownBy(local::close).isInstanceOf(MismatchException.class);
        });
  }

  @Test
  void aSpecOfTheWrongKindIsRefusedWithOneThatFits() {
    Compression local = Compression.parse("local");
    assertThat(Compression.parse(local.toString())).isEqualTo(local);
    assertThatThrownBy(() -> local.compressor(LAYOUT))
        .hasMessageContainingAll("LocalUpdates", "topk");
    assertThatThrownBy(() -> Compression.parse("int8; *b=local")).hasMessageContaining("for rules");
    assertThatThrownBy(() -> Compression.parse("local; *b=dgc"))
        .hasMessageContaining("topk in its place");
    assertThatThrownBy(() -> Compression.parse("local:saving=50,density=0.1"))
        .hasMessageContaining("write density=auto");
    assertThatThrownBy(() -> Compression.parse("diloco:decay=0.9"))
        .hasMessageContaining("lower the density");
    assertThatThrownBy(() -> Compression.parse("local:keep=2")).hasMessageContaining("from 0 to 1");

    LocalGroup.run(
        2,
        world -> {
          Tensor x = Tensor.wrap(initialWeights());
          assertThatThrownBy(() -> world.reducer("model", LAYOUT, local))
              .hasMessageContaining("LocalUpdates");
          assertThatThrownBy(
                  () -> LocalUpdates.open(world, "model", LAYOUT, x, Compression.parse("topk")))
              .hasMessageContaining("use local or diloco");
          return assertThatThrownBy(
                  () ->
                      LocalUpdates.open(
                          world, "model", LAYOUT, x, local.with("every", "" + (1 + world.rank()))))
              .isInstanceOf(MismatchException.class)
              .hasMessageContainingAll("every=1", "every=2");
        });
  }

  /**
   * With {@code callsBarrier} the workers also call a barrier after each step, at which a worker
   * may join.
   */
  @ParameterizedTest
  @CsvSource({
    "'local:density=0.05', false, false",
    "'local:every=3,density=0.05,momentum=0.5', true, false",
    "'local:every=2,density=0.05', false, true",
    "'diloco:every=2', true, true"
  })
  void aWorkerThatIsRestartedOrCutOffRejoinsAndEndsWithTheSameWeights(
      String spec, boolean callsBarrier, boolean cutOff) throws Exception {
    AtomicLong lastStep = new AtomicLong(Long.MAX_VALUE);
    CountDownLatch ahead = new CountDownLatch(1);
    try (ElasticGroup group =
        new ElasticGroup(
            3, 2, Map.of("GRADWIRE_PEER_TIMEOUT", "1s", "GRADWIRE_LINK", "100mbit,2ms"))) {
      BiFunction<Communicator, Boolean, List<Object>> program =
          (world, victim) -> {
            float[] x = LocalGroup.gaussian(world.rank(), LENGTH);
            try (LocalUpdates local =
                LocalUpdates.open(
                    world, "model", LAYOUT, Tensor.wrap(x), Compression.parse(spec))) {
              while (local.steps() < lastStep.get()) {
                descend(x, world.rank(), local.steps());
                local.step();
                try {
                  if (callsBarrier) {
                    world.barrier();
                  }
                } catch (NotJoinedException evicted) {
                  assertThat(victim).isTrue();
                }
                if (victim && local.steps() == 5 && !cutOff) {
                  group.kill(world);
                  // The background exchange may have failed when the worker was killed.
                  catchThrowable(local::close);
                  return List.of();
                } else if (victim && local.steps() == 5) {
                  group.setDisconnected(world, true);
                  assertThat(assertDoesNotThrow(() -> ahead.await(1, TimeUnit.MINUTES))).isTrue();
                  group.setDisconnected(world, false);
                } else if (local.steps() == 20) {
                  ahead.countDown();
                }
                if (world.rank() == 1
                    && local.lastRound().filter(round -> round.joined().contains(1)).isPresent()) {
                  lastStep.compareAndSet(Long.MAX_VALUE, local.steps() + 12);
                }
              }
              assertThat(local.lastRound().orElseThrow().contributors()).hasSize(3);
              long steps = local.steps();
              local.finish();
              return List.of(steps, Arrays.hashCode(x));
            } catch (RuntimeException | AssertionError e) {
              lastStep.set(0);
              throw e;
            }
          };
      List<List<Object>> ends =
          group.run(
              world -> {
                List<Object> end = program.apply(world, world.rank() == 1);
                return end.isEmpty()
                    ? group.start(1, late -> program.apply(late, false)).get()
                    : end;
              });
      assertThat(ends).containsOnly(ends.get(0));
    }
  }
}
