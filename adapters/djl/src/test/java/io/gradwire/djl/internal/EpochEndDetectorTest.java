package io.gradwire.djl.internal;

import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.ndarray.NDManager;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.util.Progress;
import java.util.Collections;
import java.util.List;
import org.junit.jupiter.api.Test;

class EpochEndDetectorTest {
  private int ends;
  private final EpochEndDetector epochDetector = new EpochEndDetector(() -> ends++);
  private final Dataset shard = dataset();

  private static Dataset dataset() {
    return new Dataset() {
      @Override
      public Iterable<Batch> getData(NDManager manager) {
        return List.of();
      }

      @Override
      public void prepare(Progress progress) {}
    };
  }

  private void iterate(Dataset dataset, int batches, Runnable each) {
    epochDetector.track(dataset, Collections.nCopies(batches, null)).forEach(batch -> each.run());
  }

  private void train() {
    epochDetector.onForward();
    epochDetector.onStep();
  }

  @Test
  void emptyValidationDataEndsNoEpoch() {
    for (int epoch = 1; epoch <= 2; epoch++) {
      iterate(shard, 2, this::train);
      iterate(dataset(), 0, () -> {});
      epochDetector.onEpochCallback();
      assertThat(ends).isEqualTo(epoch);
    }
  }

  @Test
  void anEmptyShardThatIsMadeAnewStillEndsEpochs() {
    for (int epoch = 1; epoch <= 2; epoch++) {
      iterate(dataset(), 0, () -> {});
      iterate(dataset(), 1, () -> {});
      assertThat(ends).isEqualTo(epoch);
    }
  }

  @Test
  void anEpochWaitsForTheStepOfItsLastBatch() {
    iterate(shard, 2, epochDetector::onForward);
    assertThat(ends).isZero();
    epochDetector.onStep();
    epochDetector.onEpochCallback();
    assertThat(ends).isOne();
  }

  @Test
  void theListenersEndTheEpochsOfALoopWithItsOwnBatches() {
    train();
    epochDetector.onEpochCallback();
    epochDetector.onEpochCallback();
    assertThat(ends).isEqualTo(2);
  }
}
