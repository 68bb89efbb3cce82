package io.gradwire.djl;

import static io.gradwire.djl.DjlTestModels.weights;
import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.training.EasyTrain;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.RandomAccessDataset;
import io.gradwire.LocalGroup;
import io.gradwire.djl.DjlTestModels.OptimizerKind;
import io.gradwire.training.TrainingOptions;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;
import org.assertj.core.data.Offset;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class DjlAssignedDataTest {
  /** With two workers and batches of four, one of them has no batch in an epoch's last step. */
  private static final int[] EXAMPLES = IntStream.range(0, 17).toArray();

  @TempDir Path folder;

  private static Model initializedMlp() {
    Model model = DjlTestModels.mlp(1);
    try (var trainer = model.newTrainer(DjlTestModels.config(OptimizerKind.ADAM))) {
      trainer.initialize(DjlTestModels.INPUT);
    }
    return model;
  }

  private static float[] fit(int workers, int batchSize) {
    List<Model> models = IntStream.range(0, workers).mapToObj(i -> initializedMlp()).toList();
    return LocalGroup.run(
            workers,
            world -> {
              try (Model model = models.get(world.rank());
                  ReplicaTrainer trainer =
                      DjlTestModels.trainer(model, OptimizerKind.MOMENTUM, world, "none")) {
                NDArray features = DjlTestModels.features(model.getNDManager(), EXAMPLES);
                ArrayDataset dataset =
                    new ArrayDataset.Builder()
                        .setData(features)
                        .optLabels(DjlTestModels.labels(features))
                        .setSampling(
                            GradwireDjl.sampler(
                                trainer.replica().assignData(EXAMPLES.length, batchSize, 1)))
                        .build();
                EasyTrain.fit(trainer, 2, dataset, null);
                assertThat(trainer.replica().epoch()).isEqualTo(2);
                assertThat(trainer.replica().step()).isEqualTo(6);
                return weights(model);
              }
            })
        .get(workers - 1);
  }

  @Test
  void twoWorkersWithTheSamplerMatchOneWithTwiceTheBatch() {
    assertThat(fit(2, 4)).containsExactly(fit(1, 8), Offset.offset(1e-5f));
  }

  private static float[] train(Model model, TrainingOptions options) throws Exception {
    try (model) {
      RandomAccessDataset samples = (RandomAccessDataset) DjlTestModels.dataset(model, EXAMPLES, 1);
      GradwireDjl.train(model, DjlTestModels.config(OptimizerKind.ADAM), samples, options);
      return weights(model);
    }
  }

  @Test
  void theOneCallExportsAnOrdinaryModelThatALateWorkerAlsoGets() throws Exception {
    TrainingOptions options = TrainingOptions.of(folder).epochs(2).batchSize(4);
    List<float[]> ranks =
        LocalGroup.run(2, world -> train(DjlTestModels.mlp(1), options.communicator(world)));

    try (Model exported = DjlTestModels.mlp(2)) {
      exported.load(folder.resolve("model-epoch-2"));
      assertThat(weights(exported))
          .isEqualTo(ranks.get(1))
          .isEqualTo(train(DjlTestModels.mlp(3), options));
    }
  }
}
