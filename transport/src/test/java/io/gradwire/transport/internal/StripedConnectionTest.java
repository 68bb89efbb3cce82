package io.gradwire.transport.internal;

import static io.gradwire.transport.internal.TransportFixture.ANY_PORT;
import static io.gradwire.transport.internal.TransportFixture.SECRET;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.transport.internal.netty.ChannelProvider;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests one connection over several sockets, some of which a proxy stalls or closes. */
class StripedConnectionTest {
  private static final int STRIPES = 3;
  private static final int LARGE = 200_000;

  private final TransportFixture fixture = new TransportFixture();
  private final RecordingListener server = new RecordingListener();
  private final RecordingListener client = new RecordingListener();
  private final Random random = new Random(9);
  private Transport sender;
  private Connection connection;
  private RecordingListener receiver;
  private RecordingProxy proxy;

  @AfterEach
  void close() throws IOException {
    fixture.close();
  }

  private Transport open(Duration timeout) {
    return fixture.open(
        new TransportSettings("job", timeout, 1, null, Site.NONE, SECRET, List.of(), STRIPES),
        ChannelProvider.tcp());
  }

  /** Sends until each stripe has carried fragments. */
  private void openStripes(boolean fromDialler, Duration timeout) throws Exception {
    Transport dialler = open(Duration.ofSeconds(30));
    Transport acceptor = open(timeout);
    proxy = fixture.proxy(acceptor.listen(ANY_PORT, server));
    client.dial(dialler, proxy.address());
    sender = fromDialler ? dialler : acceptor;
    connection = (fromDialler ? client : server).connection.get();
    receiver = fromDialler ? server : client;
    while (proxy.proxiedSockets.stream()
            .skip(1)
            .filter(stripe -> (fromDialler ? stripe.up : stripe.down).size() > 16_000)
            .count()
        < STRIPES) {
      assertThat(send(LARGE)).isEqualTo(receiver.take());
    }
  }

  private byte[] send(int size) {
    byte[] message = new byte[size];
    random.nextBytes(message);
    TransportFixture.send(sender, connection, message);
    return message;
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void messagesKeepTheirOrderWhenAStripeLagsAndTheGoodbyeComesLast(boolean fromDialler)
      throws Exception {
    openStripes(fromDialler, Duration.ofSeconds(30));
    RecordingProxy.ProxiedSocket first = proxy.proxiedSockets.get(0);
    int before = (fromDialler ? first.up : first.down).size();
    proxy.proxiedSockets.get(2).setHeld(true);
    List<byte[]> messages = new ArrayList<>();
    for (int size : new int[] {LARGE, 0, 1, 16_372, 16_373, Connection.MAX_MESSAGE_BYTES, 7}) {
      messages.add(send(size));
    }
    connection.close();
    proxy.proxiedSockets.get(2).setHeld(false);

    for (byte[] message : messages) {
      assertThat(receiver.take()).isEqualTo(message);
    }
    assertThat(receiver.closeReason.get()).isEqualTo(CloseReason.GOODBYE);
    assertThat(proxy.proxiedSockets).hasSize(1 + STRIPES);
    assertThat((fromDialler ? first.up : first.down).size() - before)
        .as("the first socket is kept free of large messages")
        .isLessThan(17_000);
  }

  @Test
  void smallMessagesPassWhileEveryStripeIsStuck() throws Exception {
    openStripes(true, Duration.ofSeconds(30));
    proxy.proxiedSockets.stream().skip(1).forEach(stripe -> stripe.setHeld(true));

    assertThat(send(8000)).isEqualTo(receiver.take());
  }

  @Test
  void aStripeThatFallsSilentBreaksTheConnectionThoughHeartbeatsFlow() throws Exception {
    openStripes(true, Duration.ofSeconds(1));
    proxy.proxiedSockets.stream().skip(1).forEach(stripe -> stripe.setHeld(true));
    send(LARGE);

    assertThat(receiver.closed.get()).contains("one of the connections to it has fallen silent");
    assertThat(receiver.closeReason.get()).isEqualTo(CloseReason.BROKEN);
  }

  @Test
  void aSmallMessageOvertakesATransferThatIsStuckOnTheStripes() throws Exception {
    openStripes(true, Duration.ofSeconds(30));
    proxy.proxiedSockets.stream().skip(1).forEach(stripe -> stripe.setHeld(true));
    connection.send(StreamId.SENDS, sender.allocate(LARGE).writeZero(LARGE));
    // The first message makes sure that the transfer has been written before the second is sent.
    assertThat(send(8)).isEqualTo(receiver.take());

    assertThat(send(4096)).isEqualTo(receiver.take());

    proxy.proxiedSockets.forEach(socket -> socket.setHeld(false));
    assertThat(receiver.take()).hasSize(LARGE);
  }

  @Test
  void aStuckTransferBreaksTheConnectionThoughAnotherStreamKeepsDelivering() throws Exception {
    openStripes(true, Duration.ofSeconds(1));
    proxy.proxiedSockets.stream().skip(1).forEach(stripe -> stripe.setHeld(true));
    connection.send(StreamId.SENDS, sender.allocate(LARGE).writeZero(LARGE));

    while (!receiver.closed.isDone()) {
      send(8);
      InboundMessage arrived = receiver.messages.poll(100, TimeUnit.MILLISECONDS);
      if (arrived != null) {
        arrived.close();
      }
    }

    receiver.messages.forEach(InboundMessage::close);
    assertThat(receiver.closed.get()).contains("one of the connections to it has fallen silent");
  }

  @Test
  void aStripeThatIsCutBreaksTheConnectionOnBothSides() throws Exception {
    openStripes(true, Duration.ofSeconds(30));
    proxy.proxiedSockets.get(1).cut();

    assertThat(server.closeReason.get()).isEqualTo(CloseReason.BROKEN);
    assertThat(client.closeReason.get()).isEqualTo(CloseReason.BROKEN);
  }
}
