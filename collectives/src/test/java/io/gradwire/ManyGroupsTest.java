package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Phaser;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

@Tag("slow")
class ManyGroupsTest {
  private static final int GROUPS = 50;
  private static final int SIZE = 3;

  /** Below the ephemeral ports, for which the groups' own sockets would compete. */
  private static List<Integer> freePorts() {
    List<Integer> ports = new ArrayList<>();
    for (int port = 15_000; ports.size() < GROUPS; port++) {
      try (ServerSocket probe = new ServerSocket(port, 1, InetAddress.getLoopbackAddress())) {
        ports.add(probe.getLocalPort());
      } catch (IOException taken) {
        assertThat(port).isLessThan(20_000);
      }
    }
    return ports;
  }

  @Test
  void fiftyGroupsRunAtOnceOnTwoThreadsAMemberAndLeaveNone() throws InterruptedException {
    Set<Thread> before = Thread.getAllStackTraces().keySet();
    List<Integer> ports = freePorts();
    List<Thread> ours = new CopyOnWriteArrayList<>();
    Phaser everyone = new Phaser(GROUPS * SIZE);

    LocalGroup.onThreads(
        GROUPS * SIZE,
        worker -> {
          int group = worker / SIZE;
          try (Communicator world =
              Communicator.builder()
                  .job("job " + group)
                  .master("127.0.0.1", ports.get(group))
                  .rank(worker % SIZE)
                  .size(SIZE)
                  .build()) {
            GradientReducer reducer =
                world.reducer("model", Layout.flat(1000), Compression.parse("fp16"));
            for (int step = 0; step < 5; step++) {
              everyone.arriveAndAwaitAdvance();
              float[] gradient = new float[1000];
              Arrays.fill(gradient, worker + step);
              reducer.reduce(Tensor.wrap(gradient));
              assertThat(gradient).containsOnly(group * SIZE + 1 + step);
            }
            if (worker == 0) {
              Thread.getAllStackTraces().keySet().stream()
                  .filter(thread -> !before.contains(thread))
                  .filter(thread -> !thread.getName().startsWith("pool-"))
                  .forEach(ours::add);
            }
            return everyone.arriveAndAwaitAdvance();
          } finally {
            everyone.arriveAndDeregister();
          }
        });

    // The JVM and Netty each have a few threads that all groups share.
    assertThat(ours).hasSizeBetween(GROUPS * SIZE, 2 * GROUPS * SIZE + 5);
    for (Thread thread : ours) {
      if (thread.getName().startsWith("gradwire")) {
        thread.join(10_000);
        assertThat(thread.isAlive()).as(thread.getName()).isFalse();
      }
    }
  }
}
