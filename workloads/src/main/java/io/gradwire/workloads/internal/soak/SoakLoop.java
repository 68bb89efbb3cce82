package io.gradwire.workloads.internal.soak;

import io.gradwire.Communicator;
import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.group.Reducer;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.List;
import java.util.zip.CRC32C;

/**
 * The sequence of collective calls that a soak worker makes. The round number selects each call, so that a joiner stays in step with the others: a new worker joins at a small sum, and an evicted worker at whichever call it was in.
 * <p>A single number stands in for the model's weights, and every result of the reducer changes it. Each small sum also carries the members' numbers, from which a joiner takes its own.
 */
public final class SoakLoop {
  private static final int LOSSY_EVERY = 3;
  private static final int LARGE_EVERY = 16;

  /** A float represents every integer up to this exactly. */
  private static final int MAX_WEIGHTS = 1 << 24;

  private final Communicator world;
  private final Reducer reducer;
  private final SoakSaver saver;
  private final float[] small = new float[256];
  private final float[] gradient = new float[10_000];

  /** Long enough that, with three or more members, each owns and sums a range of it. */
  private final float[] large = new float[100_000];

  private final ByteBuffer bits = ByteBuffer.allocate(Float.BYTES * large.length);
  private long next;
  private int weights = 1;
  private boolean hasWeights;

  /** Whether this worker joined at an exact sum. The reducer's next round then reports the same join again. */
  private boolean echoes;

  /** The reducer stays open as long as the communicator, so that leaving hands over its residual. */
  public SoakLoop(Communicator world, Compression compression, Path checkpoints) {
    this.world = world;
    reducer = Member.of(world).reducer("soak", Layout.flat(gradient.length), compression);
    saver = new SoakSaver(world, reducer, checkpoints);
    next = world.view().isJoining() ? Sums.UNKNOWN_ROUND : 0;
    hasWeights = !world.view().isJoining();
  }

  /** Makes the next call and returns its report. The result of an exact sum is also checked. */
  public Testimony call() {
    float[] values = valuesOf(next);
    boolean exact = values != gradient;
    Sums.fill(values, world.rank(), next);
    float[] weightsByRank = new float[values == small ? world.size() : 0];
    if (values == small && hasWeights) {
      weightsByRank[world.rank()] = (float) weights;
    }
    Round round =
        exact
            ? world.allReduce(
                Tensor.concat(List.of(Tensor.wrap(values), Tensor.wrap(weightsByRank))),
                ReduceOp.SUM)
            : reducer.reduce(Tensor.wrap(values));
    boolean echo = echoes && !exact && round.number() == next;
    boolean entered = round.joined().contains(world.rank()) && !echo;
    echoes = exact && (echoes || entered);
    next = round.number() + 1;
    long hash = hash(values);
    int contributed = !exact && round.contributors().contains(world.rank()) ? weights : 0;
    hasWeights &= !entered;
    if (!exact) {
      weights = 1 + Math.floorMod(31L * weights + hash, MAX_WEIGHTS);
      saver.after(round.number());
    } else if (!hasWeights) {
      takeWeights(weightsByRank);
    }
    return new Testimony(
        round.number(),
        entered,
        exact ? Sums.wrong(values, round.number(), round.contributors(), round.joined()) : 0,
        hash,
        contributed,
        round.contributors(),
        world.view().members());
  }

  private void takeWeights(float[] weightsByRank) {
    for (float theirs : weightsByRank) {
      if (theirs > 0) {
        weights = (int) theirs;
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
