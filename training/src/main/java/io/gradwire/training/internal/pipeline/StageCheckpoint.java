package io.gradwire.training.internal.pipeline;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.training.ActivationChannel;
import io.gradwire.training.adapter.StageCoordinates;
import io.gradwire.training.internal.activation.ActivationEndpoint;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.training.internal.checkpoint.CheckpointContents;
import io.gradwire.training.internal.checkpoint.CheckpointFileName;
import io.gradwire.training.internal.checkpoint.CheckpointFolder;
import io.gradwire.training.internal.replica.DefaultReplica;
import io.gradwire.training.internal.replica.ReducerStrategy;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A worker's files in a pipeline's checkpoint: its stage as a replica saves it, and the activation
 * buffers of its channels in files that end in {@code in.buffers} and {@code out.buffers}.
 */
final class StageCheckpoint implements CheckpointContents {
  static final String STAGES = "pipeline/stages";

  private static final Logger LOG = LoggerFactory.getLogger(StageCheckpoint.class);
  private static final CallSignature RESTORE = CallSignature.of("restore");

  private final ReplicaGroup group;
  private final StageCoordinates coordinates;
  private final DefaultReplica replica;
  private final ReducerStrategy strategy;
  private final Supplier<Map<String, ActivationEndpoint>> channels;

  StageCheckpoint(
      ReplicaGroup group,
      StageCoordinates coordinates,
      DefaultReplica replica,
      ReducerStrategy strategy,
      Supplier<Map<String, ActivationEndpoint>> channels) {
    this.group = group;
    this.coordinates = coordinates;
    this.replica = replica;
    this.strategy = strategy;
    this.channels = channels;
  }

  @Override
  public String kind() {
    return strategy.checkpointContents().kind();
  }

  @Override
  public int stages() {
    return coordinates.stages();
  }

  @Override
  public Map<CheckpointFileName, Path> list(CheckpointFolder folder) {
    Map<CheckpointFileName, Path> files = new HashMap<>(CheckpointContents.super.list(folder));
    files.putAll(new LegacyPipelineCheckpoints(folder.path(), coordinates).list());
    return files;
  }

  /** Writes the buffers first, so that they exist whenever the stage's file does. */
  @Override
  public boolean write(Path file, Consumer<CheckpointWriter> header) {
    channels.get().forEach((name, end) -> end.save(buffersBeside(file, name)));
    return strategy
        .checkpointContents()
        .write(file, header.andThen(out -> out.put(STAGES, coordinates.stages())));
  }

  private static Path buffersBeside(Path file, String end) {
    return file.resolveSibling(
        String.valueOf(file.getFileName()).replaceFirst("checkpoint$", end + ".buffers"));
  }

  @Override
  public void requireCompatible(CheckpointFileName file, CheckpointEntryReader in) {
    if (file.id().attempt().isKnown()) {
      requireStages(in, coordinates);
    }
    strategy.checkpointContents().requireCompatible(file, in);
  }

  static void requireStages(CheckpointEntryReader in, StageCoordinates coordinates) {
    if (in.number(STAGES) != coordinates.stages()) {
      throw in.error(
          String.format(
              Locale.ROOT,
              "it was saved by %d stages, and this pipeline has %d; split the model as it was",
              in.number(STAGES),
              coordinates.stages()));
    }
  }

  @Override
  public void load(Selection selection) {
    boolean isLegacy = !selection.id().attempt().isKnown();
    LegacyPipelineCheckpoints legacy =
        new LegacyPipelineCheckpoints(selection.folder(), coordinates);
    if (isLegacy) {
      legacy.requireOneRun(group, selection.id());
    }
    Path ownFile = selection.folder().resolve(selection.id().file(group.rank()).name());
    // Load the buffers first: if a later step fails, any buffers still give correct activations.
    group.runOnAllRanks(
        RESTORE,
        () ->
            channels
                .get()
                .forEach(
                    (name, end) ->
                        restoreBuffers(
                            isLegacy
                                ? legacy.buffers(selection.id(), name)
                                : buffersBeside(ownFile, name),
                            end)));
    try {
      strategy.checkpointContents().load(selection);
      strategy.onCheckpointLoaded();
      replica.onRestored();
    } catch (CheckpointException | UncheckedIOException e) {
      // Other stages may have been restored, so this must end the pipeline.
      throw new IllegalStateException(
          selection.folder() + " changed while it was read; resume again", e);
    }
    group.gather(RESTORE.with(SignatureField.RESTORED_STEP, replica.step()), new byte[0]);
  }

  private static void restoreBuffers(Path file, ActivationChannel end) {
    if (Files.exists(file)) {
      end.restore(file);
    } else {
      LOG.warn("There is no {}, so those samples' activations are sent whole once", file);
    }
  }
}
