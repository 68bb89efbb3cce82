package io.gradwire.internal.group;

import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.Test;

class CallQueueTest {
  /** Nothing polls the queue here, so only the end of the earlier call can start the transfers. */
  @Test
  void transfersStartInOrderAsSoonAsTheEarlierCallEnds() throws Exception {
    CallQueue queue = new CallQueue();
    List<String> events = new CopyOnWriteArrayList<>();
    CompletableFuture<String> firstCall = new CompletableFuture<>();
    try {
      queue.runAfterEarlier(() -> events.add("at once"));
      CompletableFuture<Boolean> first = queue.submit(() -> events.add(firstCall.join()));
      queue.runAfterEarlier(() -> events.add("send"));
      queue.runAfterEarlier(() -> events.add("receive"));
      CompletableFuture<Boolean> second = queue.submit(() -> events.add("second call"));
      assertThat(events).containsExactly("at once");

      firstCall.complete("first call");
      CompletableFuture.allOf(first, second).get();

      assertThat(events).containsExactly("at once", "first call", "send", "receive", "second call");
    } finally {
      queue.close(Duration.ofSeconds(10));
    }
  }
}
