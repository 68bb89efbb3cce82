package io.gradwire.training.internal.pipeline;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.exchange.Call;
import io.gradwire.training.ActivationChannel;
import io.gradwire.training.internal.CheckpointState;
import io.gradwire.training.internal.Company;
import io.gradwire.training.internal.SynchronousReplica;
import io.gradwire.training.internal.checkpoint.CheckpointFile;
import io.gradwire.training.internal.checkpoint.CheckpointFolder;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.function.Consumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A worker's files in a pipeline's checkpoint: its stage as a replica saves it, and the activation buffers of its channels in files that end in {@code in.buffers} and {@code out.buffers}. */
final class StageFiles implements CheckpointState {
  static final String STAGES = "pipeline/stages";

  private static final Logger LOG = LoggerFactory.getLogger(StageFiles.class);
  private static final Call RESTORE = Call.of("restore");

  private final Company all;
  private final Place place;
  private final SynchronousReplica replica;
  private final Map<String, ActivationChannel> ends;

  StageFiles(
      Company all, Place place, SynchronousReplica replica, Map<String, ActivationChannel> ends) {
    this.all = all;
    this.place = place;
    this.replica = replica;
    this.ends = ends;
  }

  @Override
  public String kind() {
    return replica.files().kind();
  }

  @Override
  public int stages() {
    return place.stages();
  }

  @Override
  public Map<CheckpointFile, Path> list(CheckpointFolder folder) {
    Map<CheckpointFile, Path> files = new HashMap<>(CheckpointState.super.list(folder));
    files.putAll(new NumberedSaves(folder.path(), place).list());
    return files;
  }

  /** Writes the buffers first, so that they exist whenever the stage's file does. */
  @Override
  public boolean write(Path file, Consumer<Contents> header) {
    ends.forEach((name, end) -> end.save(buffersBeside(file, name)));
    return replica.files().write(file, header.andThen(out -> out.put(STAGES, place.stages())));
  }

  private static Path buffersBeside(Path file, String end) {
    return file.resolveSibling(
        String.valueOf(file.getFileName()).replaceFirst("checkpoint$", end + ".buffers"));
  }

  @Override
  public void requireFit(CheckpointFile file, Checkpoint in) {
    if (file.id().attempt().isKnown()) {
      requireStages(in, place);
    }
    replica.files().requireFit(file, in);
  }

  static void requireStages(Checkpoint in, Place place) {
    if (in.number(STAGES) != place.stages()) {
      throw in.refusal(
          String.format(
              Locale.ROOT,
              "it was saved by %d stages, and this pipeline has %d; split the model as it was",
              in.number(STAGES),
              place.stages()));
    }
  }

  @Override
  public void take(Found found) {
    boolean numbered = !found.id().attempt().isKnown();
    NumberedSaves saves = new NumberedSaves(found.folder(), place);
    if (numbered) {
      saves.requireOneRun(all, found.id());
    }
    Path own = found.folder().resolve(found.id().file(all.rank()).name());
    // Load the buffers first: if a later step fails, any buffers still give correct activations.
    all.together(
        RESTORE,
        () ->
            ends.forEach(
                (name, end) ->
                    load(
                        numbered ? saves.buffers(found.id(), name) : buffersBeside(own, name),
                        end)));
    try {
      replica.files().take(found);
      replica.restored();
    } catch (CheckpointException | UncheckedIOException e) {
      // Other stages may have been restored, so this must end the pipeline.
      throw new IllegalStateException(
          found.folder() + " changed while it was read; resume again", e);
    }
    all.gather(
        RESTORE.with("step " + replica.step(), "restore the files of one run on every worker"),
        new byte[0]);
  }

  private static void load(Path file, ActivationChannel end) {
    if (Files.exists(file)) {
      end.restore(file);
    } else {
      LOG.warn("There is no {}, so those samples' activations are sent whole once", file);
    }
  }
}
