package io.gradwire.training.internal.modelstate;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.training.internal.checkpoint.CheckpointContents;
import io.gradwire.training.internal.checkpoint.CheckpointFileName;
import java.nio.file.Path;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The checkpoint contents of replicas that each hold the full model. A rank's file has the model
 * and that rank's residuals. It can be loaded under any training mode; residuals saved under
 * another mode are skipped.
 */
public class ReplicaCheckpoint implements CheckpointContents {

  private static final Logger LOG = LoggerFactory.getLogger(ReplicaCheckpoint.class);
  private static final String KIND = "replica";
  private static final String CHECKSUM = "replica/checksum";

  /** Saves and restores what a rank's compression has not sent yet. */
  public interface Residuals {

    /**
     * Adds the residuals to the contents and writes the file. Returns false, without writing, if
     * this worker is not currently a member.
     */
    boolean write(Supplier<CheckpointWriter> writer, Path file);

    boolean areIn(CheckpointEntryReader in);

    /** Throws a {@link CheckpointException} unless {@link #add} would work. */
    void requireCompatible(CheckpointEntryReader in);

    /** The number of steps that the compression had made when the checkpoint was saved. */
    long stepsIn(CheckpointEntryReader in);

    /**
     * Drops the residuals and sets the step count. Every member calls it, after all have the same
     * model.
     */
    void restart(long steps);

    void add(CheckpointEntryReader in, double scale);
  }

  /** What the ranks' files have in common. */
  public enum Commonality {
    /** The weights and the optimizer's state. */
    SAME_STATE,
    /** The weights. Each rank has an optimizer of its own. */
    SAME_WEIGHTS,
    /** Nothing, since each rank saves at a step of its own. */
    NONE
  }

  protected final ReplicaGroup group;
  protected final ModelState model;

  private final Residuals residuals;
  private final Commonality commonality;

  public ReplicaCheckpoint(
      ReplicaGroup group, ModelState model, Residuals residuals, Commonality commonality) {
    this.group = group;
    this.model = model;

    this.residuals = residuals;
    this.commonality = commonality;
  }

  @Override
  public String kind() {
    return KIND;
  }

  @Override
  public boolean isSingleFile() {
    return commonality == Commonality.NONE;
  }

  @Override
  public boolean write(Path file, Consumer<CheckpointWriter> header) {
    return residuals.write(
        () -> {
          CheckpointWriter writer = new CheckpointWriter(KIND).put(CHECKSUM, model.checksum());
          header.accept(writer);
          model.entries().save(writer);
          model.accumulator().save(writer);
          model.entries().saveRandomState(writer);
          return writer;
        },
        file);
  }

  @Override
  public void requireCompatible(CheckpointFileName file, CheckpointEntryReader in) {
    if (residuals.areIn(in)) {
      residuals.requireCompatible(in);
    }
    in.number(CHECKSUM);
    model.entries().requireCompatible(in);
    model.accumulator().requireCompatible(in, model.gradient().length());
  }

  /** Loads the model from any file, and adds the residuals of the files assigned to this rank. */
  @Override
  public void load(Selection selection) {
    CheckpointEntryReader anyFile = selection.anyFile();
    long savedSteps = 0;
    if (anyFile != null) {
      model.entries().load(anyFile);
      savedSteps = residuals.areIn(anyFile) ? residuals.stepsIn(anyFile) : model.step();
    }
    long steps =
        InitialSync.run(
            group, model, anyFile != null, savedSteps, commonality == Commonality.SAME_STATE);
    long checksum = model.checksum();
    model.accumulator().clear();
    residuals.restart(steps);
    model.entries().loadRandomState(selection.ownRankFile());
    for (CheckpointEntryReader in : selection.assigned().values()) {
      if (in.number(CHECKSUM) != checksum) {
        warnResidualsSkipped(in, "it is from another run than the other files of its step");
        continue;
      }
      model.accumulator().add(in, model.gradient());
      if (residuals.areIn(in)) {
        residuals.add(in, selection.residualScale());
      } else {
        warnResidualsSkipped(
            in, "it was saved with another number of servers, or another kind of exchange");
      }
    }
    model.dropAccumulatedIfAssigned();
  }

  private static void warnResidualsSkipped(CheckpointEntryReader in, String reason) {
    LOG.warn("Resuming without the residuals of {}", in.error(reason).getMessage());
  }
}
