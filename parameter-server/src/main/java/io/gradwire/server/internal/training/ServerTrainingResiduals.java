package io.gradwire.server.internal.training;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.server.internal.client.PushEncoder;
import io.gradwire.server.internal.store.ServerFrameSerializer;
import io.gradwire.training.internal.modelstate.ReplicaCheckpoint;
import java.nio.file.Path;
import java.util.List;
import java.util.function.BooleanSupplier;
import java.util.function.IntFunction;
import java.util.function.IntPredicate;
import java.util.function.LongConsumer;
import java.util.function.Supplier;

/**
 * Saves and restores the residuals of this worker's pushes, and under sync its share of the
 * residuals of the servers' pull codecs. The rounds wait for this worker meanwhile, so those do not
 * change.
 *
 * @param mayWrite is checked just before the written file is moved into place
 * @param onRestart receives the step count from which all members continue
 */
record ServerTrainingResiduals(
    ServerReplicaGroup group, BooleanSupplier mayWrite, LongConsumer onRestart)
    implements ReplicaCheckpoint.Residuals {
  private static final String SERVER_RESIDUAL = "server-residual/";

  /** Marks residuals that are changes of the weights, which cannot be mixed with gradients. */
  private static final String WEIGHT_DELTAS = "replica/changes";

  @Override
  public boolean write(Supplier<CheckpointWriter> writer, Path file) {
    CheckpointWriter out = writer.get();
    group.withEncoder(encoder -> encoder.save(out));
    if (group.pushesWeightDeltas) {
      out.put(WEIGHT_DELTAS, 1);
    } else {
      // Servers are assigned to members round-robin.
      List<Integer> members = group.members();
      IntPredicate own = server -> server % members.size() == members.indexOf(group.rank());
      group
          .tensor()
          .call("save", session -> session.fetchResiduals(own))
          .forEach(
              (server, bytes) -> ServerFrameSerializer.put(out, SERVER_RESIDUAL + server, bytes));
    }
    try {
      out.save(file, this::requireMayWrite);
      return true;
    } catch (ServerReplicaGroup.NotAMemberException e) {
      return false;
    }
  }

  private void requireMayWrite() {
    if (!mayWrite.getAsBoolean()) {
      throw new ServerReplicaGroup.NotAMemberException();
    }
  }

  @Override
  public boolean areIn(CheckpointEntryReader in) {
    return in.has(WEIGHT_DELTAS) == group.pushesWeightDeltas
        && group.tensor().callLocal("restore", session -> session.encoder().hasResidualsIn(in));
  }

  @Override
  public void requireCompatible(CheckpointEntryReader in) {
    group.withEncoder(encoder -> encoder.requireCompatible(in));
  }

  @Override
  public long stepsIn(CheckpointEntryReader in) {
    return in.number(PushEncoder.STEPS);
  }

  @Override
  public void restart(long steps) {
    group.withEncoder(encoder -> encoder.restart(steps));
    onRestart.accept(steps);
  }

  @Override
  public void add(CheckpointEntryReader in, double scale) {
    group.withEncoder(encoder -> encoder.addSavedResiduals(in, scale));
    IntPredicate saved = server -> in.has(SERVER_RESIDUAL + server);
    IntFunction<Frame> residual =
        server -> ServerFrameSerializer.read(in, SERVER_RESIDUAL + server);
    group.tensor().call("restore", session -> session.restoreResiduals(saved, residual));
  }
}
