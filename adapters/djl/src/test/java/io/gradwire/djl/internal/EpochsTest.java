package io.gradwire.djl.internal;

import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.ndarray.NDManager;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.util.Progress;
import java.util.Collections;
import java.util.List;
import org.junit.jupiter.api.Test;

class EpochsTest {
  private int ends;
  private final Epochs epochs = new Epochs(() -> ends++);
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

  private void pass(Dataset dataset, int batches, Runnable each) {
    epochs.watch(dataset, Collections.nCopies(batches, null)).forEach(batch -> each.run());
  }

  private void train() {
    epochs.forwarded();
    epochs.stepped();
  }

  @Test
  void emptyValidationDataEndsNoEpoch() {
    for (int epoch = 1; epoch <= 2; epoch++) {
      pass(shard, 2, this::train);
      pass(dataset(), 0, () -> {});
      epochs.announced();
      assertThat(ends).isEqualTo(epoch);
    }
  }

  @Test
  void anEmptyShardThatIsMadeAnewStillEndsEpochs() {
    for (int epoch = 1; epoch <= 2; epoch++) {
      pass(dataset(), 0, () -> {});
      pass(dataset(), 1, () -> {});
      assertThat(ends).isEqualTo(epoch);
    }
  }

  @Test
  void anEpochWaitsForTheStepOfItsLastBatch() {
    pass(shard, 2, epochs::forwarded);
    assertThat(ends).isZero();
    epochs.stepped();
    epochs.announced();
    assertThat(ends).isOne();
  }

  @Test
  void theListenersEndTheEpochsOfALoopWithItsOwnBatches() {
    train();
    epochs.announced();
    epochs.announced();
    assertThat(ends).isEqualTo(2);
  }
}
