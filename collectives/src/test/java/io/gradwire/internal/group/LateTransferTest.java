package io.gradwire.internal.group;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.MismatchException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.call.Caller;
import io.gradwire.internal.call.Reductions;
import io.gradwire.internal.call.Shipment;
import io.gradwire.internal.protocol.Participant;
import io.gradwire.internal.settings.Settings;
import java.time.Duration;
import java.util.Map;
import org.junit.jupiter.api.Test;

class LateTransferTest {
  @Test
  void aTransferThatStartsJustAfterTheGroupHasFailedGetsTheCause() {
    Settings settings = Settings.read(Map.of(), Map.of());
    Participant participant = new Station(null).open(settings, new Reductions(settings.kernels()));
    try (Kernels kernels = settings.kernels().open()) {
      Shipment receive =
          new Shipment(
              Caller.of(0, 2, kernels), Tensor.wrap(new float[1]), 1, false, Duration.ofHours(1));

      participant.abort(true, "rank 1 has another layout");
      participant.start(receive, () -> false);

      assertThat(receive.outcome())
          .failsWithin(Duration.ZERO)
          .withThrowableThat()
          .withCauseInstanceOf(MismatchException.class)
          .withMessageContaining("rank 1 has another layout");
    }
  }
}
