package io.gradwire.training;

import io.gradwire.Communicator;
import io.gradwire.LocalGroup;
import io.gradwire.compress.Tensor;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/**
 * Lets one test thread drive both ends of a channel, which also shows that no call waits
 * needlessly.
 */
public final class ChannelFixture {
  public static final long[] SHAPE = {4, 64};
  public static final int LENGTH = 256;

  private final Communicator earlier;
  private final Communicator later;

  private ChannelFixture(Communicator earlier, Communicator later) {
    this.earlier = earlier;
    this.later = later;
  }

  /** What a test does. */
  public interface Script {
    void run(ChannelFixture fixture) throws Exception;
  }

  /** An open channel. */
  public record Pair(ActivationChannel.Upstream up, ActivationChannel.Downstream down)
      implements AutoCloseable {
    /** Sends a batch, and returns it as it arrives. */
    public float[] sendActivations(long[] ids, long[] shape, float[] values) {
      up.send(ids, shape, Tensor.wrap(values)).join();
      float[] arrived = new float[values.length];
      down.receive(Tensor.wrap(arrived));
      return arrived;
    }

    public float[] sendActivations(float[] values, long... ids) {
      return sendActivations(ids, SHAPE, values);
    }

    /** Sends a gradient, and returns it as it arrives. */
    public float[] sendGradient(float[] values) {
      down.send(Tensor.wrap(values)).join();
      float[] arrived = new float[values.length];
      up.receive(Tensor.wrap(arrived));
      return arrived;
    }

    @Override
    public void close() {
      try (down) {
        up.close();
      }
    }
  }

  public static void run(Script script) {
    CompletableFuture<Communicator> second = new CompletableFuture<>();
    CompletableFuture<Void> done = new CompletableFuture<>();
    LocalGroup.run(
        2,
        world -> {
          if (world.rank() == 1) {
            second.complete(world);
            return done.join();
          }
          try {
            script.run(new ChannelFixture(world, second.get(1, TimeUnit.MINUTES)));
          } finally {
            done.complete(null);
          }
          return null;
        });
  }

  public Communicator earlier() {
    return earlier;
  }

  public Communicator later() {
    return later;
  }

  /** Opens the later end on another thread, since opening waits for the peer. */
  public CompletableFuture<ActivationChannel.Downstream> openLater(ActivationOptions options) {
    return CompletableFuture.supplyAsync(
        () -> ActivationChannel.fromPrevious(later, 0, options), work -> new Thread(work).start());
  }

  public Pair open(ActivationOptions up, ActivationOptions down) {
    CompletableFuture<ActivationChannel.Downstream> other = openLater(down);
    return new Pair(ActivationChannel.toNext(earlier, 1, up), other.join());
  }

  public Pair open(String spec) {
    return open(ActivationOptions.of(spec), ActivationOptions.of(spec));
  }

  /** Samples between -1 and 1, each within 0.01 of a value that its id and the run fix. */
  public static float[] samples(long run, long visit, int length, long... ids) {
    float[] values = new float[ids.length * length];
    SplittableRandom noise = new SplittableRandom(~visit);
    for (int s = 0; s < ids.length; s++) {
      SplittableRandom own = new SplittableRandom(1000 * run + ids[s]);
      for (int i = 0; i < length; i++) {
        values[s * length + i] =
            (float) (own.nextDouble(-0.99, 0.99) + noise.nextDouble(-0.01, 0.01));
      }
    }
    return values;
  }

  public static float[] visit(long visit, long... ids) {
    return samples(0, visit, LENGTH, ids);
  }

  /** The largest difference. Equal bits count as none, and a NaN on one side gives NaN. */
  public static float error(float[] a, float[] b) {
    float largest = 0;
    for (int i = 0; i < a.length; i++) {
      largest = Float.compare(a[i], b[i]) == 0 ? largest : Math.max(largest, Math.abs(a[i] - b[i]));
    }
    return largest;
  }
}
