package io.gradwire.workloads.internal.soak;

import io.gradwire.Communicator;
import io.gradwire.GradientReducer;
import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import java.util.zip.CRC32C;

/**
 * A worker's calls. The round's number chooses each, so that a joiner falls in with the others: it
 * enters at a small sum, and an evicted worker at whichever call it was in.
 */
public final class SoakLoop {
  private static final int LOSSY_EVERY = 3;
  private static final int LARGE_EVERY = 16;

  private final Communicator world;
  private final GradientReducer reducer;
  private final float[] small = new float[256];
  private final float[] gradient = new float[10_000];

  /** Long enough that three members or more each sum a range of it. */
  private final float[] large = new float[100_000];

  private final ByteBuffer bits = ByteBuffer.allocate(Float.BYTES * large.length);
  private long next;

  /** Whether it entered at an exact sum, of which the reducer's next round will tell once more. */
  private boolean echoes;

  /** The reducer lives as long as the communicator, so that leaving hands its residual over. */
  public SoakLoop(Communicator world, Compression compression) {
    this.world = world;
    reducer = world.reducer("soak", Layout.flat(gradient.length), compression);
    next = world.view().isJoining() ? Sums.UNKNOWN_ROUND : 0;
  }

  /** Makes the next call, and checks it if it is exact. */
  public Testimony call() {
    float[] values = valuesOf(next);
    boolean exact = values != gradient;
    Sums.fill(values, world.rank(), next);
    Round round =
        exact
            ? world.allReduce(Tensor.wrap(values), ReduceOp.SUM)
            : reducer.reduce(Tensor.wrap(values));
    boolean echo = echoes && !exact && round.number() == next;
    boolean entered = round.joined().contains(world.rank()) && !echo;
    echoes = exact && (echoes || entered);
    next = round.number() + 1;
    return new Testimony(
        round.number(),
        entered,
        exact ? Sums.wrong(values, round.number(), round.contributors(), round.joined()) : 0,
        hash(values),
        round.contributors(),
        world.view().members());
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
