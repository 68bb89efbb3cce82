package io.gradwire.transport.internal;

import static org.assertj.core.api.Assertions.assertThat;

import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;

class ReconnectorTest {
  private final List<Connection.Listener> dials = new ArrayList<>();
  private final RecordingListener listener = new RecordingListener();
  private long nowMs;
  private double random;
  private final Reconnector reconnector =
      new Reconnector(dials::add, () -> nowMs * 1_000_000, () -> random, Duration.ofMillis(100));

  /** Fails one attempt, and returns the pause before the next. */
  private long pauseAfterFailureMs() {
    reconnector.dial(listener);
    assertThat(reconnector.isDue()).isFalse();
    dials.get(dials.size() - 1).closed(CloseReason.REFUSED, "cannot be reached");
    long failedMs = nowMs;
    while (!reconnector.isDue()) {
      nowMs++;
    }
    return nowMs - failedMs;
  }

  @Test
  void pausesDoubleUpToTheLimitAndStartAgainAfterASuccess() {
    assertThat(LongStream.generate(this::pauseAfterFailureMs).limit(6))
        .containsExactly(0L, 20L, 40L, 80L, 100L, 100L);

    reconnector.resetBackoff();

    assertThat(pauseAfterFailureMs()).isZero();
  }

  @Test
  void jitterShortensAPauseByUpToHalf() {
    random = 1;

    assertThat(LongStream.generate(this::pauseAfterFailureMs).limit(5))
        .containsExactly(0L, 10L, 20L, 40L, 50L);
  }

  @Test
  void anAttemptThatWasEndedNeitherReachesItsListenerNorDisturbsTheNext() {
    reconnector.dial(listener);
    reconnector.abort();
    reconnector.dial(listener);
    ByteBuf late = Unpooled.buffer();

    dials.get(0).received(new InboundMessage(StreamId.MAIN, late, () -> {}));
    dials.get(0).closed(CloseReason.BROKEN, "broke");
    nowMs += 1000;

    assertThat(late.refCnt()).isZero();
    assertThat(listener.closed).isNotDone();
    assertThat(reconnector.isDue()).isFalse();
  }

  @Test
  void aDetachedAttemptStillReachesItsListener() {
    reconnector.dial(listener);
    reconnector.detach();
    assertThat(reconnector.isDue()).isTrue();

    dials.get(0).closed(CloseReason.BROKEN, "broke");

    assertThat(listener.closed).isCompletedWithValue("broke");
  }
}
