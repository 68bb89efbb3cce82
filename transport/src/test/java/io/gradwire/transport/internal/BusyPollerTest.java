package io.gradwire.transport.internal;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.trust.TrustConfig;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class BusyPollerTest {
  private final TransportFixture fixture = new TransportFixture();
  private final RecordingListener server = new RecordingListener();
  private final RecordingListener client = new RecordingListener();

  @AfterEach
  void nothingLeaks() throws IOException {
    fixture.close();
  }

  @Test
  void messagesStayWholeAndInOrderWhenThePollingThreadChanges() throws Exception {
    Transport from = fixture.open(TrustConfig.NONE);
    Transport to = fixture.open(TrustConfig.NONE);
    Connection connection = client.dial(from, to.listen(TransportFixture.ANY_PORT, server));
    Random random = new Random(5);

    for (int i = 0; i < 300; i++) {
      byte[] message = new byte[1 + random.nextInt(Connection.MAX_MESSAGE_BYTES)];
      random.nextBytes(message);
      from.busyPoller().beginCall();
      to.busyPoller().beginCall();
      from.busyPoller().pollUntil(connection::isWritable);
      TransportFixture.send(from, connection, message);
      from.busyPoller().endCall();
      if (random.nextInt(8) > 0) {
        to.busyPoller().pollUntil(() -> !server.messages.isEmpty());
      }

      assertThat(server.take()).as("message %d", i).isEqualTo(message);
      to.busyPoller().endCall();
    }
  }

  @Test
  void aWaitingThreadReadsTheSocketItself() throws Exception {
    Transport from = fixture.open(TrustConfig.NONE);
    Transport to = fixture.open(TrustConfig.NONE);
    BlockingQueue<Thread> readers = new LinkedBlockingQueue<>();
    Connection.Listener listener =
        new Connection.Listener() {
          @Override
          public void received(InboundMessage message) {
            message.close();
            readers.add(Thread.currentThread());
          }

          @Override
          public void closed(CloseReason closeReason, String reason) {}
        };
    Connection connection =
        client.dial(from, to.listen(TransportFixture.ANY_PORT, (accepted, hello) -> listener));

    // Which thread reads a given message is a race, and on a busy machine the I/O thread may win
    // it.
    Thread reader = null;
    for (int i = 0; i < 20_000 && !Thread.currentThread().equals(reader); i++) {
      TransportFixture.send(from, connection, new byte[1]);
      to.busyPoller().pollUntil(() -> !readers.isEmpty());
      reader = readers.take();
    }

    assertThat(reader).isSameAs(Thread.currentThread());
  }

  @Test
  void callersPollOnlyOnPlainLoopback() {
    TransportSettings emulated =
        new TransportSettings(
            "job",
            Duration.ofSeconds(30),
            1,
            LinkProfile.parse("1gbit,10ms"),
            Site.NONE,
            TrustConfig.NONE,
            List.of(),
            0);

    assertThat(fixture.open(TrustConfig.NONE).busyPoller()).isNotSameAs(BusyPoller.NONE);
    assertThat(fixture.open(TransportFixture.SECRET).busyPoller()).isSameAs(BusyPoller.NONE);
    assertThat(fixture.open(new TrustConfig(null, null, true)).busyPoller())
        .isSameAs(BusyPoller.NONE);
    assertThat(fixture.open(emulated, ChannelProvider.tcp()).busyPoller())
        .isSameAs(BusyPoller.NONE);
  }
}
