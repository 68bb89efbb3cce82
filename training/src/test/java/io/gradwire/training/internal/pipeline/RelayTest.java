package io.gradwire.training.internal.pipeline;

import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.Member;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class RelayTest {
  /** The stage is null, so a test that reached it would fail with another exception. */
  @ParameterizedTest
  @CsvSource({"268435456, expects 268435456 FLOAT32", "2147483647, over 1 GiB"})
  void aShapeThatNoActivationsBearOutNeverReachesTheStage(long length, String words) {
    LocalGroup.run(
        2,
        world -> {
          Relay relay = new Relay(Member.of(world), Place.of(world.rank(), 2, 2));
          if (world.rank() == 1) {
            return assertThatThrownBy(() -> relay.take(null, new MicroBatch(0, 0, 1, 1)))
                .isInstanceOf(MismatchException.class)
                .hasMessageContaining(words);
          }
          long[] shape = {length};
          return catchThrowable(
              () -> relay.pass(new Stage.Activations(shape, Tensor.wrap(new float[1]))));
        });
  }
}
