package io.gradwire.transport.internal.netty;

import static io.gradwire.transport.internal.StreamId.MAIN;
import static io.gradwire.transport.internal.StreamId.SENDS;
import static io.gradwire.transport.internal.StreamId.STATE;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.transport.internal.StreamId;
import io.netty.buffer.Unpooled;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class StreamSchedulerTest {
  private final StreamScheduler scheduler = new StreamScheduler();

  private List<StreamId> sendOrder(int messageBytes, StreamId... queued) {
    for (StreamId stream : queued) {
      scheduler.add(stream, Unpooled.wrappedBuffer(new byte[messageBytes]));
    }
    List<StreamId> order = new ArrayList<>();
    for (StreamId next = scheduler.nextStream(); next != null; next = scheduler.nextStream()) {
      scheduler.take(next);
      order.add(next);
    }
    return order;
  }

  @Test
  void smallMessagesGoInTheOrderOfPriority() {
    assertThat(sendOrder(100, STATE, SENDS, MAIN, SENDS, MAIN))
        .containsExactly(MAIN, MAIN, SENDS, SENDS, STATE);
  }

  @Test
  void aBusyStreamDoesNotStarveTheOthers() {
    int bytes = StreamScheduler.MAX_OVERTAKING_BYTES / 2;

    assertThat(sendOrder(bytes, MAIN, MAIN, MAIN, MAIN, MAIN, SENDS, SENDS, STATE))
        .containsExactly(MAIN, MAIN, STATE, SENDS, MAIN, MAIN, SENDS, MAIN);
  }
}
