package io.gradwire.training;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.Communicator;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.telemetry.CallEvent;
import io.gradwire.internal.telemetry.CallStats;
import io.gradwire.internal.telemetry.TelemetryObserver;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.Test;

class ActivationMetricsTest {
  private static final class StatsRecorder implements TelemetryObserver {
    final List<CallStats> all = new CopyOnWriteArrayList<>();

    StatsRecorder(Communicator world) {
      WorkerContext.of(world).telemetry().observers().add(this);
    }

    @Override
    public void onCallFinished(CallEvent event) {
      if (event.call().equals("activations")) {
        all.add(event.stats());
      }
    }

    @Override
    public void onJoined(Worker worker) {}

    @Override
    public void onViewChanged(int number, List<Integer> members) {}

    @Override
    public void onWaited(String group, List<Integer> peers, long startNs, long endNs) {}

    @Override
    public void onResidualMeasured(String group, String reducer, double residualNorm) {}
  }

  @Test
  void bothEndsReportTheirBytesBeforeAndAfterCompression() {
    ChannelFixture.run(
        fixture -> {
          StatsRecorder up = new StatsRecorder(fixture.earlier());
          StatsRecorder down = new StatsRecorder(fixture.later());
          try (ChannelFixture.Pair pair = fixture.open("aqsgd:forward=2,backward=4")) {
            for (int epoch = 0; epoch < 2; epoch++) {
              pair.sendGradient(pair.sendActivations(ChannelFixture.visit(epoch, 1), 1));
            }
            assertCounted(up, pair.up());
            assertCounted(down, pair.down());
          }
        });
  }

  private static void assertCounted(StatsRecorder recorder, ActivationChannel end) {
    long whole = ChannelFixture.LENGTH * Float.BYTES;
    assertThat(recorder.all).extracting(CallStats::tensorBytes).containsExactly(whole, whole);
    assertThat(recorder.all.stream().mapToLong(CallStats::frameBytes).sum())
        .isEqualTo(end.bytesSent());
    assertThat(recorder.all.get(1).frameBytes()).isLessThan(whole / 4);
  }
}
