package io.gradwire.experiments.simulation.collectives;

import static io.gradwire.experiments.invariants.InvariantViolation.check;

import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.call.ReplicatedState;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.wire.WireReader;
import java.util.Arrays;
import java.util.List;

/**
 * The model of a simulated worker in synchronous training. Its weights are a hash of every result
 * so far, in order.
 */
final class SimGroupSyncModel implements SimGroupModel, ReplicatedState {

  private final float[] gradient;

  /** Each result's hash in turn replaces one value, so that a snapshot has pieces to spread. */
  private final float[] history = new float[32];

  private long weights;
  private long steps;

  SimGroupSyncModel(int gradientLength) {
    gradient = new float[gradientLength];
  }

  @Override
  public ReplicatedState sharedState() {
    return this;
  }

  @Override
  public int prepare(int block, float[] values) {
    Arrays.fill(gradient, 0);
    System.arraycopy(values, 0, gradient, block * LostGradientChecker.BLOCK_LENGTH, values.length);
    return (int) LostGradientChecker.sumOfBlock(gradient, block);
  }

  @Override
  public void applyResult(Round round) {
    apply(round);
  }

  @Override
  public CallSignature signature() {
    return CallSignature.of("toy");
  }

  @Override
  public void saveEntries(CheckpointWriter out) {
    out.put("model/weights", weights).put("replica/steps", steps);
  }

  @Override
  public void loadEntries(CheckpointEntryReader in) {
    weights = in.number("model/weights");
    steps = in.number("replica/steps");
  }

  @Override
  public List<Tensor> sharedTensors() {
    return List.of(Tensor.wrap(history));
  }

  @Override
  public byte[] position() {
    return WireReader.encode(out -> out.writeLongLE(steps));
  }

  @Override
  public void setPosition(byte[] position) {
    check(
        WireReader.of(position).readLong() == steps, "a joiner missed a result, or got one twice");
  }

  @Override
  public Tensor gradient() {
    return Tensor.wrap(gradient);
  }

  @Override
  public void apply(Round round) {
    weights = 1_000_003 * weights + Arrays.hashCode(gradient);
    history[(int) (steps++ % history.length)] = (short) weights;
  }

  @Override
  public long checksum() {
    return weights + Arrays.hashCode(history);
  }
}
