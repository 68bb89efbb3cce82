package io.gradwire.spark;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import io.gradwire.Communicator;
import io.gradwire.djl.GradwireDjl;
import io.gradwire.djl.ReplicaTrainer;
import java.util.Iterator;

/** Fits a constant to the ranks' rows with DJL. The optimum is their mean. */
final class DjlRegressionJob {
  private DjlRegressionJob() {}

  /** Takes one row. All ranks have their gradient collectors open at once, in every step. */
  static float train(Communicator world, Iterator<Integer> rows) {
    float target = rows.next();
    DefaultTrainingConfig config =
        new DefaultTrainingConfig(Loss.l2Loss())
            .optOptimizer(Optimizer.sgd().setLearningRateTracker(Tracker.fixed(0.9f)).build());
    try (Model model = Model.newInstance("constant")) {
      model.setBlock(Linear.builder().setUnits(1).optBias(false).build());
      try (ReplicaTrainer trainer = GradwireDjl.newTrainer(model, config, world, "none")) {
        trainer.initialize(new Shape(1, 1));
        NDManager manager = trainer.getManager();
        NDList input = new NDList(manager.ones(new Shape(1, 1)));
        NDList label = new NDList(manager.full(new Shape(1, 1), target));
        for (int step = 0; step < 6; step++) {
          try (GradientCollector collector = trainer.newGradientCollector()) {
            NDArray loss = trainer.getLoss().evaluate(label, trainer.forward(input));
            if (world.rank() == 0) {
              collector.backward(loss.mul(100));
              world.barrier();
              // This must not touch the gradients of another task in the same executor.
              collector.zeroGradients();
              collector.backward(trainer.getLoss().evaluate(label, trainer.forward(input)));
            } else {
              collector.backward(loss);
              world.barrier();
            }
            world.barrier();
          }
          trainer.step(1);
        }
        return trainer.evaluate(input).head().getFloat();
      }
    }
  }
}
