package io.gradwire.experiments.soak;

import io.gradwire.Communicator;
import io.gradwire.NotJoinedException;
import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.experiments.invariants.ObservedRoundResult;
import io.gradwire.experiments.invariants.VerifiableSums;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.GroupGradientReducer;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.List;
import java.util.zip.CRC32C;

/**
 * The sequence of collective calls that a soak worker makes. The round number selects each call, so
 * that a joiner stays in step with the others. A new or evicted worker joins at the reducer's
 * round, and learns the round number from it.
 *
 * <p>A single number stands in for the model's weights, and every result of the reducer changes it.
 * Each small sum also carries the members' numbers, from which a joiner takes its own.
 */
public final class SoakWorkerLoop {
  private static final int LOSSY_EVERY = 3;
  private static final int LARGE_EVERY = 16;

  /** A float represents every integer up to this exactly. */
  private static final int MAX_WEIGHTS = 1 << 24;

  private final Communicator world;
  private final GroupGradientReducer reducer;
  private final SoakCheckpointSaver saver;
  private final float[] small = new float[256];
  private final float[] gradient = new float[10_000];

  /** Long enough that, with three or more members, each owns and sums a range of it. */
  private final float[] large = new float[100_000];

  private final ByteBuffer bits = ByteBuffer.allocate(Float.BYTES * large.length);
  private long nextRound;
  private int weights = 1;
  private boolean hasWeights;

  /**
   * The reducer stays open as long as the communicator, so that leaving hands over its residual.
   */
  public SoakWorkerLoop(Communicator world, Compression compression, Path checkpoints) {
    this.world = world;
    reducer =
        GroupCommunicator.of(world).reducer("soak", Layout.flat(gradient.length), compression);
    saver = new SoakCheckpointSaver(world, reducer, checkpoints);
    hasWeights = !world.view().isJoining();
  }

  /** Makes the next call and returns its report. The result of an exact sum is also checked. */
  public ObservedRoundResult call() {
    float[] values = world.view().isJoining() ? gradient : valuesOf(nextRound);
    boolean exact = values != gradient;
    VerifiableSums.fill(values, world.rank(), nextRound);
    float[] weightsByRank = new float[values == small ? world.size() : 0];
    if (values == small && hasWeights) {
      weightsByRank[world.rank()] = (float) weights;
    }
    Round round;
    try {
      round =
          exact
              ? world.allReduce(
                  Tensor.concat(List.of(Tensor.wrap(values), Tensor.wrap(weightsByRank))),
                  ReduceOp.SUM)
              : reducer.reduce(Tensor.wrap(values));
    } catch (NotJoinedException evicted) {
      // The next call is the reducer's round, at which this worker rejoins.
      return call();
    }
    boolean joined = round.joined().contains(world.rank());
    nextRound = round.number() + 1;
    long hash = hash(values);
    int contributed = !exact && round.contributors().contains(world.rank()) ? weights : 0;
    hasWeights &= !joined;
    if (!exact) {
      weights = 1 + Math.floorMod(31L * weights + hash, MAX_WEIGHTS);
      saver.afterRound(round.number());
    } else if (!hasWeights) {
      adoptWeights(weightsByRank);
    }
    return new ObservedRoundResult(
        round.number(),
        joined,
        exact ? VerifiableSums.countWrong(values, round.number(), round.contributors()) : 0,
        hash,
        contributed,
        round.contributors(),
        world.view().members());
  }

  private void adoptWeights(float[] weightsByRank) {
    for (float memberWeights : weightsByRank) {
      if (memberWeights > 0) {
        weights = (int) memberWeights;
        hasWeights = true;
        reducer.markWeightsCurrent();
        return;
      }
    }
  }

  private float[] valuesOf(long round) {
    if (round % LARGE_EVERY == LARGE_EVERY - 1) {
      return large;
    }
    return round % LOSSY_EVERY == LOSSY_EVERY - 1 ? gradient : small;
  }

  private long hash(float[] values) {
    bits.asFloatBuffer().put(values);
    CRC32C checksum = new CRC32C();
    checksum.update(bits.array(), 0, Float.BYTES * values.length);
    return checksum.getValue();
  }
}
