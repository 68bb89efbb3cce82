package io.gradwire.djl;

import static java.util.Objects.requireNonNull;

import ai.djl.Model;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.EasyTrain;
import ai.djl.training.TrainingConfig;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.BatchSampler;
import ai.djl.training.dataset.RandomAccessDataset;
import ai.djl.training.dataset.SequenceSampler;
import ai.djl.translate.TranslateException;
import io.gradwire.Communicator;
import io.gradwire.training.DataAssignment;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.TrainingLoop;
import java.io.IOException;
import java.nio.file.Path;
import org.jspecify.annotations.Nullable;

/** Trains a DJL model as {@code EasyTrain.fit} does, and exports it with {@code Model.save}. */
final class DjlTrainingLoop implements TrainingLoop {
  private final Model model;
  private final TrainingConfig config;
  private final RandomAccessDataset dataset;
  private @Nullable ReplicaTrainer trainer;

  DjlTrainingLoop(Model model, TrainingConfig config, RandomAccessDataset dataset) {
    this.model = model;
    this.config = config;
    this.dataset = dataset;
  }

  @Override
  public Replica open(Communicator world, ReplicaOptions options) throws IOException {
    Shape[] shapes = inputShapes();
    ReplicaTrainer opened = GradwireDjl.newTrainer(model, config, world, options);
    try {
      opened.initialize(shapes);
    } catch (RuntimeException | Error e) {
      try (opened) {
        throw e;
      }
    }
    trainer = opened;
    return opened.replica();
  }

  private Shape[] inputShapes() throws IOException {
    try (NDManager scope = model.getNDManager().newSubManager();
        Batch first =
            dataset.getData(scope, new BatchSampler(new SequenceSampler(), 1)).iterator().next()) {
      return first.getData().getShapes();
    } catch (TranslateException e) {
      throw new IOException(e.getMessage(), e);
    }
  }

  @Override
  public void trainEpoch(DataAssignment data) throws IOException {
    ReplicaTrainer attached = requireNonNull(trainer);
    try {
      for (Batch batch : dataset.getData(attached.getManager(), GradwireDjl.sampler(data))) {
        try (batch) {
          EasyTrain.trainBatch(attached, batch);
          attached.step();
        }
      }
    } catch (TranslateException e) {
      throw new IOException(e.getMessage(), e);
    }
    attached.notifyListeners(listener -> listener.onEpoch(attached));
  }

  @Override
  public void export(Path folder) throws IOException {
    model.save(folder, model.getName());
  }

  @Override
  public void close(Replica replica) {
    requireNonNull(trainer).close();
  }
}
