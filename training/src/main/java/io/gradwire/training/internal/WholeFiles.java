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

/** The checkpoint contents of replicas that each hold the full model. A rank's file has the model and that rank's residuals. It can be loaded under any training mode; residuals saved under another mode are skipped. */
final class WholeFiles implements CheckpointState {

  private static final Logger LOG = LoggerFactory.getLogger(WholeFiles.class);
  private static final String KIND = "replica";
  private static final String CHECKSUM = "replica/checksum";

  /** Saves and restores what a rank's compression has not sent yet. */
  interface Residuals {

    /** Adds the residuals to the contents and writes the file. Returns false, without writing, if this worker is not currently a member. */
    boolean write(Supplier<Contents> contents, Path file);

    boolean areIn(Checkpoint in);

    /** Throws a {@link CheckpointException} unless {@link #add} would work. */
    void requireFit(Checkpoint in);

    /** The number of steps that the compression had made when the checkpoint was saved. */
    long stepsIn(Checkpoint in);

    /** Drops the residuals and sets the step count. Every member calls it, after all have the same model. */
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

  /** Loads the model from any file, and adds the residuals of the files assigned to this rank. */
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
    LOG.warn("Resuming without the residuals of {}", in.refusal(reason).getMessage());
  }
}
