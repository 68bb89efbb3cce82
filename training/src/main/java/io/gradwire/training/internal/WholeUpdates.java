package io.gradwire.training.internal;

import io.gradwire.Round;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.JoinerAbort;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.group.Reducer;
import java.nio.file.Path;
import java.util.Optional;
import java.util.SortedMap;
import java.util.function.UnaryOperator;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Plain data parallelism: every rank gets the full mean gradient from a reducer, and runs the full optimizer. */
final class WholeUpdates implements Updates {

  private static final Logger LOG = LoggerFactory.getLogger(WholeUpdates.class);

  private final Member world;
  private final Reducer reducer;
  private final ModelState model;
  private final WholeFiles files;
  private final Checkpoints checkpoints;

  WholeUpdates(Member world, Reducer reducer, ModelState model, Accumulator accumulator) {
    this.world = world;
    this.reducer = reducer;
    this.model = model;
    Company company = Company.of(world);
    files =
        new WholeFiles(
            company,
            model,
            accumulator,
            new ReducerResiduals(world, reducer, "", contents -> {}),
            WholeFiles.Bond.SAME_STATE);
    checkpoints = new Checkpoints(company, files, model);
    reducer.countSaves(checkpoints.vote());
  }

  @Override
  public void start() {
    reducer.share(new JoinerState(model));
    if (world.asMember(() -> EqualStart.run(Company.of(world), model, true, 0)).isEmpty()) {
      world.catchUp();
      LOG.info("Rank {} has the running group's model as of step {}", world.rank(), model.step());
    }
  }

  @Override
  public Round reduce(double examples) {
    return reducer.reduce(model.gradient(), examples, model::place);
  }

  @Override
  public boolean isJoining() {
    return world.view().isJoining();
  }

  @Override
  public Optional<SortedMap<Integer, byte[]>> meet(
      Call door, UnaryOperator<Call> more, byte[] note) {
    return Optional.of(world.gather(door, more, note));
  }

  @Override
  public boolean endsTogether() {
    return world.isIntact() && !isJoining();
  }

  @Override
  public void save(Path folder) {
    checkpoints.save(folder, model.step());
  }

  @Override
  public boolean load(Path folder, boolean resumes) {
    Optional<Boolean> found = world.asMember(() -> checkpoints.load(folder, resumes));
    if (found.isEmpty()) {
      world.catchUp();
      checkpoints.loadAsJoiner(
          folder, resumes, model.step(), (reason, step) -> JoinerAbort.stopGroup(world, reason));
    }
    return found.orElse(true);
  }

  CheckpointState files() {
    return files;
  }

  @Override
  public void close() {
    checkpoints.close();
    reducer.close();
  }
}
