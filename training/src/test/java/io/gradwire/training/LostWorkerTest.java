package io.gradwire.training;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.GroupLostException;
import io.gradwire.LocalGroup;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import org.junit.jupiter.api.Test;

class LostWorkerTest {
  private static void trainingLoop(LocalUpdates local) {
    for (int step = 0; step < 100; step++) {
      local.step();
    }
  }

  @Test
  void aLossInABackgroundExchangeNamesTheRemedyAndTheCallersStack() {
    LocalGroup.run(
        2,
        world -> {
          LocalUpdates local =
              LocalUpdates.open(
                  world,
                  "model",
                  Layout.flat(64),
                  Tensor.wrap(new float[64]),
                  Compression.parse("local"));
          if (world.rank() == 0) {
            assertThatThrownBy(() -> trainingLoop(local))
                .isInstanceOf(GroupLostException.class)
                .hasMessageContainingAll("rank 1", "GRADWIRE_MIN_MEMBERS")
                .hasStackTraceContaining("trainingLoop");
          }
          return null;
        });
  }
}
