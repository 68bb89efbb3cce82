package io.gradwire.transport.internal;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.transport.internal.netty.Medium;
import io.gradwire.transport.internal.trust.Trust;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class CrankTest {
  private final Rig rig = new Rig();
  private final Inbox server = new Inbox();
  private final Inbox client = new Inbox();

  @AfterEach
  void nothingLeaks() throws IOException {
    rig.close();
  }

  @Test
  void messagesStayWholeAndInOrderAsTheWorkChangesHands() throws Exception {
    Transport from = rig.open(Trust.NONE);
    Transport to = rig.open(Trust.NONE);
    Connection connection = client.dial(from, to.listen(Rig.ANY_PORT, server));
    Random random = new Random(5);

    for (int i = 0; i < 300; i++) {
      byte[] message = new byte[1 + random.nextInt(Connection.MAX_MESSAGE_BYTES)];
      random.nextBytes(message);
      from.crank().grip();
      to.crank().grip();
      from.crank().turnUntil(connection::isWritable);
      Rig.send(from, connection, message);
      from.crank().letGo();
      if (random.nextInt(8) > 0) {
        to.crank().turnUntil(() -> !server.parcels.isEmpty());
      }

      assertThat(server.take()).as("message %d", i).isEqualTo(message);
      to.crank().letGo();
    }
  }

  @Test
  void aWaitingThreadReadsTheSocketItself() throws Exception {
    Transport from = rig.open(Trust.NONE);
    Transport to = rig.open(Trust.NONE);
    BlockingQueue<Thread> readers = new LinkedBlockingQueue<>();
    Connection.Listener listener =
        new Connection.Listener() {
          @Override
          public void received(Parcel parcel) {
            parcel.close();
            readers.add(Thread.currentThread());
          }

          @Override
          public void closed(Ending ending, String reason) {}
        };
    Connection connection =
        client.dial(from, to.listen(Rig.ANY_PORT, (accepted, greeting) -> listener));

    // Which thread reads a given message is a race, and on a busy machine the I/O thread may win
    // it.
    Thread reader = null;
    for (int i = 0; i < 20_000 && !Thread.currentThread().equals(reader); i++) {
      Rig.send(from, connection, new byte[1]);
      to.crank().turnUntil(() -> !readers.isEmpty());
      reader = readers.take();
    }

    assertThat(reader).isSameAs(Thread.currentThread());
  }

  @Test
  void onlyPlainLoopbackIsTurnedByCallers() {
    TransportSettings emulated =
        new TransportSettings(
            "job",
            Duration.ofSeconds(30),
            1,
            Link.parse("1gbit,10ms"),
            Site.NONE,
            Trust.NONE,
            List.of(),
            0);

    assertThat(rig.open(Trust.NONE).crank()).isNotSameAs(Crank.NONE);
    assertThat(rig.open(Rig.SECRET).crank()).isSameAs(Crank.NONE);
    assertThat(rig.open(new Trust(null, null, true)).crank()).isSameAs(Crank.NONE);
    assertThat(rig.open(emulated, Medium.tcp()).crank()).isSameAs(Crank.NONE);
  }
}
