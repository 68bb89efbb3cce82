package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.internal.call.ReplicatedState;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.GroupGradientReducer;
import io.netty.buffer.Unpooled;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;

/** A joiner that gets the slices of one round's model from several members. */
class SeveralDonorsTest {
  private static final int LENGTH = 1 << 20;
  private static final int BYTES = LENGTH * Float.BYTES;
  private static final Map<String, String> PATIENT = Map.of("GRADWIRE_PEER_TIMEOUT", "1h");

  /** An element that no step changes, in the middle of rank 1's slice. */
  private static final int MARKED = LENGTH / 8 + 1;

  /** Each step changes every piece of the weights, so slices of different rounds do not fit. */
  private static final class Model implements ReplicatedState {
    final float[] weights;
    final float[] optimizer = new float[1000];
    final float[] gradient = new float[1];
    int manifests;
    int tensorListings;
    long bytesSent;

    /** The value of {@link #MARKED}, each time that a download ends or starts again. */
    final StringBuilder markedValues = new StringBuilder();

    Model(int rank, boolean isJoiner, int length) {
      weights = isJoiner ? new float[length] : LocalGroup.gaussian(1, length);
      Arrays.fill(optimizer, rank + 1);
    }

    Round step(GradientReducer reducer) {
      gradient[0] = 1;
      Round round = reducer.reduce(gradient());
      apply(round);
      return round;
    }

    @Override
    public void loadEntries(CheckpointEntryReader in) {
      manifests++;
      markedValues.append(weights[MARKED]).append(' ');
    }

    @Override
    public List<Tensor> sharedTensors() {
      tensorListings++;
      return List.of(Tensor.wrap(weights));
    }

    @Override
    public List<Tensor> ownTensors() {
      return List.of(Tensor.wrap(optimizer));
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
      for (int i = 0; i < weights.length; i += 4096) {
        weights[i] += gradient[0];
      }
    }

    @Override
    public long checksum() {
      return Arrays.hashCode(weights);
    }
  }

  private static GradientReducer attach(Communicator world, Model model) {
    GroupGradientReducer reducer =
        (GroupGradientReducer) world.reducer("model", Layout.flat(1), Compression.parse("none"));
    reducer.share(model);
    return reducer;
  }

  /**
   * Replaces the last rank with a joiner, and has all train until it has joined. Returns the models
   * by rank.
   */
  private static List<Model> replaceLastRank(
      ElasticGroup group, Consumer<Communicator> beforeJoining, MemberProgram member) {
    return replaceLastRank(group, LENGTH, beforeJoining, member);
  }

  private static List<Model> replaceLastRank(
      ElasticGroup group, int length, Consumer<Communicator> beforeJoining, MemberProgram member) {
    return group.run(
        world -> {
          Model model = new Model(world.rank(), false, length);
          GradientReducer reducer = attach(world, model);
          model.step(reducer);
          if (world.rank() < world.size() - 1) {
            member.run(world, model, reducer);
            model.bytesSent = group.transportOf(world).bytesSent();
            return model;
          }
          world.close();
          Future<Model> joiner =
              group.start(
                  world.rank(),
                  late -> {
                    Model own = new Model(late.rank(), true, length);
                    beforeJoining.accept(late);
                    trainUntilJoined(late, own, attach(late, own));
                    return own;
                  });
          return joiner.get();
        });
  }

  private interface MemberProgram {
    void run(Communicator world, Model model, GradientReducer reducer) throws Exception;
  }

  private static void trainUntilJoined(Communicator world, Model model, GradientReducer reducer) {
    JoiningTest.untilJoined(() -> model.step(reducer));
  }

  private static void stallInRankOnesSlice(ElasticGroup group, Communicator joiner) {
    float[] weights = LocalGroup.gaussian(1, LENGTH);
    group
        .transportOf(joiner)
        .stallStateAt(
            Unpooled.buffer().writeFloatLE(weights[MARKED]).writeFloatLE(weights[MARKED + 1]));
  }

  private static void assertJoinerEqualsRankZero(List<Model> models) {
    Model joiner = models.get(models.size() - 1);
    assertThat(Arrays.mismatch(joiner.weights, models.get(0).weights)).isEqualTo(-1);
    assertThat(joiner.optimizer).containsOnly(1);
  }

  @Test
  void eachMemberSendsItsShareAndTheStateThatDiffersComesFromTheOldest() throws Exception {
    try (ElasticGroup group = new ElasticGroup(4, 3, PATIENT)) {
      List<Model> models =
          replaceLastRank(group, joiner -> {}, SeveralDonorsTest::trainUntilJoined);

      assertJoinerEqualsRankZero(models);
      assertThat(models.get(3).manifests).isEqualTo(1);
      assertThat(models.subList(0, 3))
          .allSatisfy(donor -> assertThat(donor.bytesSent).isBetween(BYTES / 5L, BYTES / 2L));
    }
  }

  @Test
  void slicesThatGoThroughPreparedFilesArriveAtTheFirstAttempt() throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2, PATIENT)) {
      List<Model> models =
          replaceLastRank(group, 7 * LENGTH, joiner -> {}, SeveralDonorsTest::trainUntilJoined);

      assertJoinerEqualsRankZero(models);
      assertThat(models.get(2).manifests).isEqualTo(1);
    }
  }

  /** A framework on a GPU copies the whole model each time. */
  @Test
  void aWorkerListsItsTensorsOnceToAttachAndOnceForTheSnapshot() throws Exception {
    try (ElasticGroup group = new ElasticGroup(4, 3, PATIENT)) {
      assertThat(replaceLastRank(group, joiner -> {}, SeveralDonorsTest::trainUntilJoined))
          .extracting(model -> model.tensorListings)
          .containsOnly(2);
    }
  }

  @Test
  void aModelThatTakesAClosedOnesNameGetsItsOwnSnapshot() throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2, PATIENT)) {
      assertJoinerEqualsRankZero(
          replaceLastRank(
              group,
              joiner -> {
                try (GradientReducer closed =
                    attach(joiner, new Model(joiner.rank(), true, LENGTH))) {
                  GroupCommunicator.of(joiner).catchUp();
                }
              },
              SeveralDonorsTest::trainUntilJoined));
    }
  }

  @Test
  void aDonorThatDiesInMidSliceIsDoneWithout() throws Exception {
    try (ElasticGroup group = new ElasticGroup(4, 2, PATIENT)) {
      CompletableFuture<DisconnectableTransport> joiner = new CompletableFuture<>();
      List<Model> models =
          replaceLastRank(
              group,
              late -> {
                stallInRankOnesSlice(group, late);
                joiner.complete(group.transportOf(late));
              },
              (world, model, reducer) -> {
                if (world.rank() != 1) {
                  trainUntilJoined(world, model, reducer);
                  return;
                }
                while (!joiner.isDone() || !joiner.get().stalls.tryAcquire()) {
                  model.step(reducer);
                }
                group.kill(world);
              });

      assertJoinerEqualsRankZero(models);
      assertThat(models.get(3).manifests).isEqualTo(2);
    }
  }

  @Test
  void aDonorWhoseSliceStallsIsDoneWithoutAndStaysAMember() throws Exception {
    try (ElasticGroup group = new ElasticGroup(4, 3, Map.of("GRADWIRE_PEER_TIMEOUT", "2s"))) {
      List<Model> models =
          replaceLastRank(
              group,
              joiner -> stallInRankOnesSlice(group, joiner),
              SeveralDonorsTest::trainUntilJoined);

      assertJoinerEqualsRankZero(models);
      assertThat(models.get(3).manifests).isGreaterThan(1);
      assertThat(models.get(1).manifests).isZero();
    }
  }

  @Test
  void aPieceThatDiffersFromTheOldestMembersIsNeverWritten() throws Exception {
    try (ElasticGroup group = new ElasticGroup(4, 3, PATIENT)) {
      List<Model> models =
          replaceLastRank(
              group,
              joiner -> {},
              (world, model, reducer) -> {
                if (world.rank() == 1) {
                  model.weights[MARKED] = 12345;
                }
                trainUntilJoined(world, model, reducer);
              });

      assertJoinerEqualsRankZero(models);
      assertThat(models.get(3).markedValues).hasToString("0.0 0.0 ");
    }
  }
}
