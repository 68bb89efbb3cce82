package io.gradwire.internal.group;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.MismatchException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.call.CallContext;
import io.gradwire.internal.call.ReducerRegistry;
import io.gradwire.internal.call.TensorTransfer;
import io.gradwire.internal.protocol.MemberStateMachine;
import io.gradwire.internal.settings.WorkerSettings;
import java.time.Duration;
import java.util.Map;
import org.junit.jupiter.api.Test;

class LateTransferTest {
  @Test
  void aTransferThatStartsJustAfterTheGroupHasFailedGetsTheCause() {
    WorkerSettings settings = WorkerSettings.read(Map.of(), Map.of());
    MemberStateMachine protocol =
        new NettyEnvironment(null).open(settings, new ReducerRegistry(settings.kernels()));
    try (Kernels kernels = settings.kernels().open()) {
      TensorTransfer receive =
          new TensorTransfer(
              CallContext.uncompressed(0, 2, kernels),
              Tensor.wrap(new float[1]),
              1,
              false,
              Duration.ofHours(1));

      protocol.abort(true, "rank 1 has another layout");
      protocol.start(receive);

      assertThat(receive.completion)
          .failsWithin(Duration.ZERO)
          .withThrowableThat()
          .withCauseInstanceOf(MismatchException.class)
          .withMessageContaining("rank 1 has another layout");
    }
  }
}
