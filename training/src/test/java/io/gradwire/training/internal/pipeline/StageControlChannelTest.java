package io.gradwire.training.internal.pipeline;

import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.training.adapter.MicroBatch;
import io.gradwire.training.adapter.StageCoordinates;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class StageControlChannelTest {
  /** The stage is null, so a test that reached it would fail with another exception. */
  @ParameterizedTest
  @CsvSource({"268435456, expects 268435456 FLOAT32", "2147483647, over 1 GiB"})
  void aShapeThatDoesNotMatchTheActivationsNeverReachesTheStage(long length, String words) {
    LocalGroup.run(
        2,
        world -> {
          StageControlChannel control =
              new StageControlChannel(
                  GroupCommunicator.of(world), StageCoordinates.of(world.rank(), 2, 2));
          if (world.rank() == 1) {
            return assertThatThrownBy(
                    () -> control.receiveActivations(null, MicroBatch.split(1, 1).get(0)))
                .isInstanceOf(MismatchException.class)
                .hasMessageContaining(words);
          }
          long[] shape = {length};
          return catchThrowable(() -> control.sendActivations(Tensor.wrap(new float[1]), shape));
        });
  }
}
