package io.gradwire.training.internal;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.training.internal.checkpoint.CheckpointFile;
import java.nio.file.Path;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The checkpoints of replicas that each hold the whole model. A rank's file has the model and that
 * rank's residuals. It opens under any way of training, which leaves out the residuals that are not
 * of its own kind.
 */
final class WholeFiles implements CheckpointState {

  private static final Logger LOG = LoggerFactory.getLogger(WholeFiles.class);
  private static final String KIND = "replica";
  private static final String CHECKSUM = "replica/checksum";

  /** What a rank has not sent yet. */
  interface Residuals {

    /** Adds them to the contents and writes those. Returns false if this worker may not. */
    boolean write(Supplier<Contents> contents, Path file);

    boolean areIn(Checkpoint in);

    /** Throws a {@link CheckpointException} unless {@link #add} would work. */
    void requireFit(Checkpoint in);

    /** The count of steps that their compression had made. */
    long stepsIn(Checkpoint in);

    /** Drops them. Every member calls it, and all have the same model. */
    void restart(long steps);

    void add(Checkpoint in, double scale);
  }

  /** What the ranks' files have in common. */
  enum Bond {
    /** The weights and the optimizer's state. */
    SAME_STATE,
    /** The weights. Each rank has an optimizer of its own. */
    SAME_WEIGHTS,
    /** Nothing, since each rank saves at a step of its own. */
    NONE
  }

  private final Company company;
  private final ModelState model;
  private final Accumulator accumulator;
  private final Residuals residuals;
  private final Bond bond;

  WholeFiles(
      Company company, ModelState model, Accumulator accumulator, Residuals residuals, Bond bond) {
    this.company = company;
    this.model = model;
    this.accumulator = accumulator;
    this.residuals = residuals;
    this.bond = bond;
  }

  @Override
  public String kind() {
    return KIND;
  }

  @Override
  public boolean isWhole() {
    return bond == Bond.NONE;
  }

  @Override
  public boolean write(Path file, Consumer<Contents> header) {
    return residuals.write(
        () -> {
          Contents contents = new Contents(KIND).put(CHECKSUM, model.checksum());
          header.accept(contents);
          model.save(contents);
          accumulator.save(contents);
          model.saveRandomState(contents);
          return contents;
        },
        file);
  }

  @Override
  public void requireFit(CheckpointFile file, Checkpoint in) {
    if (residuals.areIn(in)) {
      residuals.requireFit(in);
    }
    in.number(CHECKSUM);
    model.requireFit(in);
    accumulator.requireFit(in, model.gradient().length());
  }

  /** Loads the model from any file, and adds the residuals of this rank's own. */
  @Override
  public void take(Found found) {
    Checkpoint any = found.any();
    long saved = 0;
    if (any != null) {
      model.load(any);
      saved = residuals.areIn(any) ? residuals.stepsIn(any) : model.step();
    }
    long steps = EqualStart.run(company, model, any != null, saved, bond == Bond.SAME_STATE);
    long checksum = model.checksum();
    accumulator.clear();
    residuals.restart(steps);
    model.loadRandomState(found.sameRank());
    for (Checkpoint in : found.own().values()) {
      if (in.number(CHECKSUM) != checksum) {
        forgo(in, "it is from another run than the other files of its step");
        continue;
      }
      accumulator.add(in, model.gradient());
      if (residuals.areIn(in)) {
        residuals.add(in, found.scale());
      } else {
        forgo(in, "it was saved with another number of servers, or another kind of exchange");
      }
    }
  }

  private static void forgo(Checkpoint in, String reason) {
    LOG.warn("Going on without the residuals of {}", in.refusal(reason).getMessage());
  }
}
