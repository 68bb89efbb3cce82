package io.gradwire.testkit.internal;

import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.call.ReducerState;
import io.gradwire.internal.call.SharedModel;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.wire.Fields;
import io.gradwire.testkit.internal.world.Violation;
import java.util.Arrays;

/** The model of a simulated worker in synchronous training. Its weights are a hash of every result so far, in order. */
final class ToyModel implements Toy, SharedModel {
  static final int LENGTH = 256;

  private final float[] gradient = new float[LENGTH];
  private long weights;
  private long steps;

  @Override
  public SharedModel shared() {
    return this;
  }

  @Override
  public int prepare(int block, float[] values, ReducerState state) {
    Arrays.fill(gradient, 0);
    System.arraycopy(values, 0, gradient, block * Judge.BLOCK, values.length);
    return Judge.byBlock(gradient, 1).get(block).intValue();
  }

  @Override
  public void finished(Round round) {
    apply(round);
  }

  @Override
  public Call describe() {
    return Call.of("toy");
  }

  @Override
  public void save(Contents out) {
    out.put("model/weights", weights).put("replica/steps", steps);
  }

  @Override
  public void load(Checkpoint in) {
    weights = in.number("model/weights");
    steps = in.number("replica/steps");
  }

  @Override
  public long maxBytes() {
    return 2 * Contents.entryBytes("model/weights", Long.BYTES);
  }

  @Override
  public byte[] position() {
    return Fields.encode(out -> out.writeLongLE(steps));
  }

  @Override
  public void moveTo(byte[] position) {
    Violation.unless(
        Fields.of(position).i64() == steps, () -> "a joiner missed a result, or got one twice");
  }

  @Override
  public Tensor gradient() {
    return Tensor.wrap(gradient);
  }

  @Override
  public void apply(Round round) {
    weights = 1_000_003 * weights + Arrays.hashCode(gradient);
    steps++;
  }

  @Override
  public long checksum() {
    return weights;
  }
}
