package io.gradwire.dl4j.internal;

import io.gradwire.Communicator;
import io.gradwire.training.DataAssignment;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.TrainingLoop;
import java.io.IOException;
import java.nio.file.Path;
import java.util.function.Function;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.api.NeuralNetwork;
import org.deeplearning4j.util.ModelSerializer;
import org.nd4j.linalg.dataset.DataSet;

/** Trains a DL4J model through its own {@code fit}, and exports it as {@code model.zip}. */
public record Dl4jTrainingLoop(Model model, Function<long[], DataSet> loader)
    implements TrainingLoop {

  public Dl4jTrainingLoop {
    new Dl4jModelFacade(model);
  }

  @Override
  public Replica open(Communicator world, ReplicaOptions options) {
    return Dl4jHooks.attach(model, world, options);
  }

  @Override
  public void trainEpoch(DataAssignment data) {
    ((NeuralNetwork) model).fit(new AssignedDataSetIterator(data, loader));
  }

  @Override
  public void export(Path folder) throws IOException {
    ModelSerializer.writeModel(model, folder.resolve("model.zip").toFile(), true);
  }
}
