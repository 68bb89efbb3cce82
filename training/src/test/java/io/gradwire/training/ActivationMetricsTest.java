package io.gradwire.training;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.Communicator;
import io.gradwire.internal.group.Gateway;
import io.gradwire.internal.watch.Activity;
import io.gradwire.internal.watch.Effort;
import io.gradwire.internal.watch.Observer;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.Test;

class ActivationMetricsTest {
  private static final class Efforts implements Observer {
    final List<Effort> all = new CopyOnWriteArrayList<>();

    Efforts(Communicator world) {
      Gateway.of(world).watch().audience().add(this);
    }

    @Override
    public void called(Activity activity) {
      if (activity.call().equals("activations")) {
        all.add(activity.effort());
      }
    }

    @Override
    public void joined(Worker worker) {}

    @Override
    public void viewed(int number, List<Integer> members) {}

    @Override
    public void waited(String group, List<Integer> peers, long startNs, long endNs) {}

    @Override
    public void measured(String group, String reducer, double residualNorm) {}
  }

  @Test
  void bothEndsReportTheirBytesBeforeAndAfterCompression() {
    Channels.run(
        channels -> {
          Efforts up = new Efforts(channels.earlier());
          Efforts down = new Efforts(channels.later());
          try (Channels.Pair pair = channels.open("aqsgd:forward=2,backward=4")) {
            for (int epoch = 0; epoch < 2; epoch++) {
              pair.passBack(pair.pass(Channels.visit(epoch, 1), 1));
            }
            assertCounted(up, pair.up());
            assertCounted(down, pair.down());
          }
        });
  }

  private static void assertCounted(Efforts efforts, ActivationChannel end) {
    long whole = Channels.LENGTH * Float.BYTES;
    assertThat(efforts.all).extracting(Effort::tensorBytes).containsExactly(whole, whole);
    assertThat(efforts.all.stream().mapToLong(Effort::frameBytes).sum()).isEqualTo(end.bytesSent());
    assertThat(efforts.all.get(1).frameBytes()).isLessThan(whole / 4);
  }
}
