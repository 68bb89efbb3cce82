package io.gradwire.server;

import static io.gradwire.server.WorkerSteps.SUM;
import static io.gradwire.server.WorkerSteps.options;
import static io.gradwire.server.WorkerSteps.pull;
import static io.gradwire.server.WorkerSteps.push;
import static io.gradwire.server.WorkerSteps.pushAll;
import static io.gradwire.server.WorkerSteps.pushAsync;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.compress.Layout;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests requests and answers that are delayed in the network. */
class LateMessagesTest {
  private static final Layout TWO = Layout.flat(2);

  @Test
  void aDeleteThatIsRepeatedSparesALaterTensorOfThatName() throws Exception {
    try (LoopbackCluster cluster = new LoopbackCluster(1);
        FaultyProxy proxy = new FaultyProxy(cluster.server(0).port())) {
      ServerClient other = cluster.client(1);
      ServerClient deleter = cluster.client(proxy);
      other.init("t", TWO, SUM).close();
      proxy.down.holdAfter(0);
      CompletableFuture<Void> deleted =
          CompletableFuture.runAsync(() -> deleter.delete("t"), task -> new Thread(task).start());
      // Let the answers through a byte at a time, until the tensor is deleted and the last answer
      // is still held back.
      proxy.down.awaitHeld();
      while (catchThrowable(() -> other.open("t").close()) == null) {
        proxy.down.holdAfter(1);
        proxy.down.awaitHeld();
      }
      ServerTensor successor = other.init("t", TWO, SUM);
      push(successor, 1, 2);
      assertThat(deleted).isNotDone();

      proxy.cut();
      deleted.join();

      assertThat(pull(successor)).containsExactly(1, 2);
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 3})
  void theLeadIsBoundedAlsoOnAServerThatASlowPushHasYetToReach(int bound) throws Exception {
    try (LoopbackCluster cluster = new LoopbackCluster(2);
        FaultyProxy proxy = new FaultyProxy(cluster.server(1).port())) {
      TensorOptions options = options("ssp:" + bound, "sum").workers(2);
      ServerTensor fast = cluster.client(0).init("t", TWO, options);
      ServerTensor slow =
          cluster
              .client(own -> own.rank(1).servers(cluster.address(0) + "," + proxy.address()))
              .init("t", TWO, options);
      ServerTensor reader = cluster.client(2).open("t");
      pushAll(List.of(fast, slow), 0, 0);

      proxy.up.holdAfter(0);
      CompletableFuture<Receipt> late = pushAsync(slow, 100, 100);
      List<CompletableFuture<Receipt>> calls =
          IntStream.range(0, bound + 1).mapToObj(i -> pushAsync(fast, 1, 1)).toList();
      float[] seen;
      do {
        seen = pull(reader);
      } while (seen[0] < 100 + bound || seen[1] < bound);
      // Each pull takes a round trip, in which the fast worker could have pushed again.
      for (int pulls = 0; pulls < 50; pulls++) {
        assertThat(pull(reader)).containsExactly(100 + bound, bound);
      }

      proxy.cut();
      late.join();
      calls.get(bound - 1).join();
      slow.close();
      calls.get(bound).join();
      assertThat(pull(reader)).containsOnly(101 + bound);
    }
  }
}
