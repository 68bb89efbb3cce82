package io.gradwire.training.internal.pipeline;

import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.Member;
import org.junit.jupiter.api.Test;

class RelayTest {
  /** There is no stage here, so asking one for room would fail in another way. */
  @Test
  void aShapeThatNoActivationsBearOutNeverReachesTheStage() {
    LocalGroup.run(
        2,
        world -> {
          Relay relay = new Relay(Member.of(world), Place.of(world.rank(), 2, 2));
          if (world.rank() == 1) {
            return assertThatThrownBy(() -> relay.take(null, new MicroBatch(0, 0, 1, 1)))
                .isInstanceOf(MismatchException.class)
                .hasMessageContainingAll("sends 1 FLOAT32", "expects 2147483647 FLOAT32");
          }
          long[] shape = {Integer.MAX_VALUE};
          return catchThrowable(
              () -> relay.pass(new Stage.Activations(shape, Tensor.wrap(new float[1]))));
        });
  }
}
