package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.call.ReplicatedState;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.GroupGradientReducer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A reducer whose density or bits change between two rounds. */
class SpecEpochTest {
  private static final int LENGTH = 2000;
  private static final Compression SPARSE = Compression.parse("topk:density=0.01,bits=4");
  private static final Compression DENSER = Compression.parse("topk:density=0.1,bits=8");

  private static GroupGradientReducer open(Communicator world, Compression compression) {
    return GroupCommunicator.of(world).reducer("model", Layout.flat(LENGTH), compression);
  }

  private static Round step(GradientReducer reducer) {
    return reducer.reduce(Tensor.wrap(LocalGroup.gaussian(1, LENGTH)));
  }

  @ParameterizedTest
  @ValueSource(strings = {"gather", "owners"})
  void framesFollowTheNewSettingsAndNothingIsLost(String exchange) {
    List<Compression> specs = List.of(SPARSE, DENSER, SPARSE, Compression.parse("topk:density=1"));
    List<float[]> totals =
        LocalGroup.run(
            3,
            world -> {
              GroupGradientReducer reducer = open(world, SPARSE.with("exchange", exchange));
              float[] total = new float[LENGTH];
              List<Long> frameBytes = new ArrayList<>();
              for (Compression spec : specs) {
                reducer.changeCompression(spec.with("exchange", exchange));
                float[] gradient = LocalGroup.gaussian(world.rank(), LENGTH);
                frameBytes.add(reducer.reduce(Tensor.wrap(gradient)).frameBytes());
                addTo(total, gradient, 1);
              }
              float[] rest = new float[LENGTH];
              reducer.reduce(Tensor.wrap(rest));
              addTo(total, rest, 1);
              assertThat(frameBytes.get(1)).isGreaterThan(3 * frameBytes.get(0));
              return total;
            });
    float[] expected = new float[LENGTH];
    for (int rank = 0; rank < 3; rank++) {
      addTo(expected, LocalGroup.gaussian(rank, LENGTH), specs.size() / 3f);
    }
    assertThat(totals.get(0)).containsExactly(expected, within(1e-4f));
    assertThat(totals).allSatisfy(total -> assertThat(total).isEqualTo(totals.get(0)));
  }

  private static void addTo(float[] total, float[] values, float scale) {
    for (int i = 0; i < LENGTH; i++) {
      total[i] += scale * values[i];
    }
  }

  private static void assertMismatch(List<Compression> changesOfRank1, String... words) {
    LocalGroup.run(
        2,
        world -> {
          GroupGradientReducer reducer = open(world, SPARSE);
          step(reducer);
          if (world.rank() == 1) {
            changesOfRank1.forEach(reducer::changeCompression);
          }
          return assertThatThrownBy(() -> step(reducer))
              .isInstanceOf(MismatchException.class)
              .hasMessageContainingAll("rank 0", "rank 1")
              .hasMessageContainingAll(words);
        });
  }

  @Test
  void aChangeOnOneRankFailsAllNamingBothEpochsAndBothSpecs() {
    assertMismatch(List.of(DENSER), "spec epoch 0", "spec epoch 1", "bits=4", "bits=8");
  }

  @Test
  void ranksInDifferentEpochsFailEvenIfTheirSettingsAreEqual() {
    assertMismatch(
        List.of(DENSER, SPARSE), "spec epoch 0", "spec epoch 2", "before the same round");
  }

  @Test
  void anotherCodecIsRefusedAndTheReducerGoesOn() {
    LocalGroup.run(
        2,
        world -> {
          GroupGradientReducer reducer = open(world, SPARSE);
          if (world.rank() == 1) {
            assertThatThrownBy(() -> reducer.changeCompression(Compression.parse("int8")))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContainingAll("int8", "topk", "keep the codec");
          }
          return assertThat(step(reducer).contributors()).containsExactly(0, 1);
        });
  }

  @Test
  void aJoinerAdoptsTheGroupsSettingsAndEpoch() throws Exception {
    try (ElasticGroup group = new ElasticGroup(2, 1, Map.of("GRADWIRE_PEER_TIMEOUT", "1h"))) {
      List<Round> rounds =
          group.run(
              world -> {
                GroupGradientReducer reducer = open(world, SPARSE);
                step(reducer);
                reducer.changeCompression(DENSER);
                step(reducer);
                if (world.rank() == 0) {
                  Round round = step(reducer);
                  while (round.joined().isEmpty()) {
                    round = step(reducer);
                  }
                  return step(reducer);
                }
                world.close();
                return group
                    .start(
                        1,
                        late -> {
                          GradientReducer own = open(late, SPARSE);
                          step(own);
                          own.markWeightsCurrent();
                          return step(own);
                        })
                    .get();
              });
      assertThat(rounds.get(1).contributors()).containsExactly(0, 1);
      assertThat(rounds.get(1).frameBytes()).isGreaterThan(LENGTH / 10);
    }
  }

  /** Its weights are the sum of all means so far. */
  private static final class SummingModel implements ReplicatedState {
    final float[] weights = new float[LENGTH];
    final float[] gradient = new float[LENGTH];

    Round train(GradientReducer reducer) {
      System.arraycopy(LocalGroup.gaussian(1, LENGTH), 0, gradient, 0, LENGTH);
      Round round = reducer.reduce(gradient());
      apply(round);
      return round;
    }

    @Override
    public CallSignature signature() {
      return CallSignature.of("sum");
    }

    @Override
    public List<Tensor> sharedTensors() {
      return List.of(Tensor.wrap(weights));
    }

    @Override
    public byte[] position() {
      return new byte[0];
    }

    @Override
    public void setPosition(byte[] position) {}

    @Override
    public Tensor gradient() {
      return Tensor.wrap(gradient);
    }

    @Override
    public void apply(Round round) {
      addTo(weights, gradient, 1);
    }

    @Override
    public long checksum() {
      return Integer.toUnsignedLong(Arrays.hashCode(weights));
    }
  }

  @Test
  void aJoinerReplaysEachMissedRoundUnderThatRoundsSettings() throws Exception {
    LocalGroup.Work<float[]> trainUntilJoined =
        world -> {
          GroupGradientReducer reducer = open(world, SPARSE);
          SummingModel model = new SummingModel();
          reducer.share(model);
          int step = 0;
          do {
            reducer.changeCompression(DENSER.with("bits", step++ % 2 == 0 ? "8" : "16"));
          } while (model.train(reducer).joined().isEmpty());
          return model.weights;
        };
    try (ElasticGroup group = new ElasticGroup(2, 1, Map.of("GRADWIRE_PEER_TIMEOUT", "1h"))) {
      List<float[]> weights =
          group.run(
              world -> {
                if (world.rank() == 0) {
                  return trainUntilJoined.run(world);
                }
                world.close();
                return group
                    .start(
                        1,
                        late -> {
                          GroupGradientReducer reducer = open(late, SPARSE);
                          SummingModel model = new SummingModel();
                          reducer.share(model);
                          model.train(reducer);
                          return model.weights;
                        })
                    .get();
              });
      assertThat(weights.get(1)).isEqualTo(weights.get(0)).isNotEqualTo(new float[LENGTH]);
    }
  }
}
