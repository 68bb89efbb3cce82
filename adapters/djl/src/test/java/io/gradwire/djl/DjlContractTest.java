package io.gradwire.djl;

import ai.djl.Model;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import io.gradwire.Communicator;
import io.gradwire.testkit.AdapterContract;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.util.List;
import org.junit.jupiter.api.Tag;

@Tag("slow")
class DjlContractTest extends AdapterContract {
  /** A schedule whose initial rate a program can change. */
  private static final class FallingRate implements Tracker {
    private float initial = 0.02f;

    @Override
    public float getNewValue(int update) {
      return initial / (1 + 0.01f * update);
    }
  }

  @Override
  protected TestModel newModel(int seed) {
    FallingRate rate = new FallingRate();
    TrainingConfig config =
        DjlTestModels.config(
            Optimizer.sgd().setLearningRateTracker(rate).optMomentum(0.9f).build());
    // A transposed parameter, which DJL gives only copies of, also tests the writing back.
    Model model = DjlTestModels.strided(seed);
    Trainer alone = model.newTrainer(config);
    alone.initialize(DjlTestModels.INPUT);
    return new TestModel() {
      private Trainer trainer = alone;

      @Override
      public Replica attach(Communicator world, ReplicaOptions options) {
        alone.close();
        ReplicaTrainer attached = GradwireDjl.newTrainer(model, config, world, options);
        trainer = attached;
        attached.initialize(DjlTestModels.INPUT);
        return attached.replica();
      }

      @Override
      public void trainEpoch(List<int[]> batches) {
        batches.forEach(batch -> DjlTestModels.step(trainer, batch));
        trainer.notifyListeners(listener -> listener.onEpoch(trainer));
      }

      @Override
      public void halveLearningRate() {
        rate.initial /= 2;
      }

      @Override
      public float[] copyWeights() {
        return DjlTestModels.weights(model);
      }

      @Override
      public void close() {
        trainer.close();
        model.close();
      }
    };
  }
}
