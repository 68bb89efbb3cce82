package io.gradwire.training.internal.modelstate;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.internal.agreement.TensorDigests;
import java.util.Arrays;
import java.util.Optional;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Writes a model to the entries of a checkpoint, and reads it back.
 *
 * <p>The kind {@code replica} has these entries and a reducer's. A joiner's snapshot has the first
 * group. Texts in the last two of the first group are UTF-8, each followed by a zero byte, and
 * compressed with zlib; settings alternate names and values.
 *
 * <pre>
 * model/weights/NAME, model/optimizer   each part's weights, and one tensor of optimizer state
 * model/order             the SHA-256 of the parts' names, joined by newlines
 * replica/position        step, epoch, the model's own epoch, the round's checksum of the weights
 *                         or -1, all as i64; then the batches since the last update as u32
 * replica/data            with assigned data, the position that {@code SampleTracker} encodes
 * model/hyperparameters   the settings changed since attaching; not in the first release
 * snapshot/hyperparameters, snapshot/optimizer   for a joiner: initial settings, and description
 *
 * replica/checksum        the weights' CRC-32C
 * replica/random          ND4J's root and node state, or PyTorch's seed, as i64
 * replica/gradient, replica/examples   in mid-round: the batches' mean, and the bits of an f64
 * local/..., model/shared, model/outer   local updates: reducer, fp32 shared weights, momentum
 * pipeline/stages         in a pipeline, the number of stages
 * </pre>
 */
public final class ModelStateSerializer {
  private static final String WEIGHTS = "model/weights/";
  private static final String OPTIMIZER = "model/optimizer";
  private static final String ORDER = "model/order";
  private static final String POSITION = "replica/position";
  private static final String DATA = "replica/data";
  private static final String RANDOM = "replica/random";

  private final ModelState model;
  private final ModelAdapter adapter;

  ModelStateSerializer(ModelState model) {
    this.model = model;
    adapter = model.adapter();
  }

  private Tensor weightsOf(Layout.Part part) {
    return adapter.weights().slice(part.offset(), part.length());
  }

  /**
   * A hash of the parts' order. The optimizer's state is one array, which is valid only for that
   * order.
   */
  private byte[] partOrderHash() {
    return TensorDigests.sha256(
        adapter.layout().parts().stream().map(Layout.Part::name).collect(Collectors.joining("\n")));
  }

  public void save(CheckpointWriter out) {
    adapter.refresh();
    adapter.layout().parts().forEach(part -> out.put(WEIGHTS + part.name(), weightsOf(part)));
    out.put(OPTIMIZER, adapter.optimizerState()).put(ORDER, partOrderHash());
    savePosition(out);
  }

  /** Adds the position and the hyperparameters. */
  public void savePosition(CheckpointWriter out) {
    out.put(POSITION, model.position(model.modelEpoch()));
    model.hyperparameterTracker().save(out);
    if (model.samples().hasPosition()) {
      out.put(DATA, model.samples().encode());
    }
  }

  /** Throws a {@link CheckpointException} unless {@link #load} would work. */
  void requireCompatible(CheckpointEntryReader in) {
    adapter.refresh();
    adapter
        .layout()
        .parts()
        .forEach(part -> in.requireTensor(WEIGHTS + part.name(), weightsOf(part)));
    try {
      in.requireTensor(OPTIMIZER, adapter.optimizerState());
    } catch (CheckpointException e) {
      throw new CheckpointException(
          e.getMessage()
              + " (the optimizer must be of the kind that saved it; dgc keeps the momentum itself,"
              + " so with momentum a checkpoint saved under dgc resumes only under dgc)");
    }
    if (adapter.optimizerState().length() > 0 && !Arrays.equals(in.bytes(ORDER), partOrderHash())) {
      throw in.error(
          "its optimizer's state is for the parameters in another order; build the model as it was"
              + " saved");
    }
    requireValidPosition(in);
  }

  public void requireValidPosition(CheckpointEntryReader in) {
    if (!model.isValidPosition(in.bytes(POSITION))) {
      throw in.error(
          "it was saved in the middle of a round of more batches; attach with the batchesPerRound"
              + " that saved it");
    }
    model.hyperparameterTracker().requireCompatible(in);
    try {
      Optional<String> conflict =
          in.has(DATA) ? model.samples().conflictWith(in.bytes(DATA)) : Optional.empty();
      if (conflict.isPresent()) {
        throw in.error(conflict.get());
      }
    } catch (MalformedMessageException e) {
      throw in.error("its position in the data is impossible; restore another checkpoint");
    }
  }

  public void load(CheckpointEntryReader in) {
    requireCompatible(in);
    loadPosition(in);
    adapter.layout().parts().forEach(part -> in.read(WEIGHTS + part.name(), weightsOf(part)));
    model
        .hyperparameterTracker()
        .runWithSavedValues(
            in,
            () -> {
              in.read(OPTIMIZER, adapter.optimizerState());
              adapter.onOverwritten();
            });
  }

  public void loadPosition(CheckpointEntryReader in) {
    model.hyperparameterTracker().load(in);
    model.setPosition(in.bytes(POSITION));
    model.samples().load(in.has(DATA) ? in.bytes(DATA) : new byte[0], model.step(), model.epoch());
    model.onReplaced();
  }

  /** Each rank has its own random state, so it goes in checkpoints but not to joiners. */
  public void saveRandomState(CheckpointWriter out) {
    byte[] state = adapter.randomState();
    if (state.length > 0) {
      out.put(RANDOM, state);
    }
  }

  /** {@code ownRankFile} is the file that this rank saved, if there is one. */
  public void loadRandomState(@Nullable CheckpointEntryReader ownRankFile) {
    if (ownRankFile != null && ownRankFile.has(RANDOM)) {
      adapter.setRandomState(ownRankFile.bytes(RANDOM));
    }
  }
}
