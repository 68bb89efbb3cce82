package io.gradwire.transport.internal;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import io.gradwire.transport.internal.trust.TrustConfig;
import io.netty.buffer.Unpooled;
import io.netty.buffer.UnpooledByteBufAllocator;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * The behaviour that a transport must have with every channel provider. Every test also checks that
 * no buffer leaks.
 */
@ParameterizedClass
@ValueSource(strings = {"tcp", "memory", "emulated", "tls", "jdk-tls", "striped"})
class TransportContractTest {
  private static final InetSocketAddress ANY_PORT =
      new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);

  private final UnpooledByteBufAllocator allocator = new UnpooledByteBufAllocator(true);
  private final List<Transport> transports = new ArrayList<>();
  private final RecordingListener server = new RecordingListener();
  private final RecordingListener client = new RecordingListener();
  private final ChannelProvider channelProvider;
  private final LinkProfile link;
  private final TrustConfig trust;
  private final int connections;

  TransportContractTest(String kind) {
    channelProvider =
        kind.equals("memory")
            ? ChannelProvider.memory()
            : kind.equals("jdk-tls") ? ChannelProvider.portable() : ChannelProvider.tcp();
    trust =
        kind.endsWith("tls") || kind.equals("striped") ? TransportFixture.SECRET : TrustConfig.NONE;
    connections = kind.equals("striped") ? 3 : 0;
    link = kind.equals("emulated") ? LinkProfile.parse("1gbit,10ms,5ms") : null;
  }

  private Transport open(String job) {
    return open(job, link, Site.NONE);
  }

  private Transport open(String job, LinkProfile outer, Site site) {
    Transport transport =
        new NettyTransport(
            new TransportSettings(
                job, Duration.ofSeconds(30), 16, outer, site, trust, List.of(), connections),
            channelProvider,
            allocator);
    transports.add(transport);
    return transport;
  }

  private Connection connect(Transport from) throws Exception {
    return client.dial(from, open("job").listen(ANY_PORT, server), new byte[] {4, 2});
  }

  @AfterEach
  void nothingLeaks() {
    transports.forEach(transport -> transport.close(Duration.ofSeconds(30)));
    server.messages.forEach(InboundMessage::close);
    assertThat(allocator.metric().usedDirectMemory()).isZero();
  }

  @Test
  void messagesOfAnySizeArriveWholeAndInOrder() throws Exception {
    Transport transport = open("job");
    Connection connection = connect(transport);
    Random random = new Random(1);
    List<byte[]> messages = new ArrayList<>();
    for (int size : new int[] {0, 1, 3, Connection.MAX_MESSAGE_BYTES, 0, 70_001, 5}) {
      byte[] message = new byte[size];
      random.nextBytes(message);
      messages.add(message);
      connection.send(transport.allocate(size).writeBytes(message));
    }
    connection.flush();

    for (byte[] message : messages) {
      assertThat(server.take()).isEqualTo(message);
    }
    assertThat(server.hello).containsExactly(4, 2);
    assertThat(transport.bytesSent())
        .isBetween(332_410L, trust.equals(TrustConfig.NONE) ? 332_600L : 345_000L);
  }

  @ParameterizedTest
  @CsvSource({"west, east, 1004", "west, west, 0", "west, '', 0", "'', east, 1004"})
  void onlyBytesForAnotherSiteCountAsCrossSite(String from, String to, long bytes)
      throws Exception {
    Transport transport = open("job", link, new Site(from, null, null));
    Transport peer = open("job", link, new Site(to, null, null));
    Connection connection = client.dial(transport, peer.listen(ANY_PORT, server));
    connection.send(transport.allocate(1000).writeZero(1000));
    assertThat(transport.crossSiteBytesSent()).isEqualTo(bytes);
    connection.flush();
    assertThat(server.take()).hasSize(1000);
  }

  @Test
  void trafficInsideASiteStaysOffItsSlowLink() throws Exception {
    // On the slow link the message would outlast the test's deadline.
    LinkProfile slow = LinkProfile.parse("1kbit,60s");
    Site site = new Site("west", link, null);
    Transport transport = open("job", slow, site);
    Connection connection =
        client.dial(transport, open("job", slow, site).listen(ANY_PORT, server));
    connection.send(transport.allocate(200_000).writeZero(200_000));
    connection.flush();
    assertThat(server.take()).hasSize(200_000);
  }

  @Test
  void aSenderIsHeldBackUntilTheReceiverConsumes() throws Exception {
    Transport transport = open("job");
    Connection connection = connect(transport);
    int size = 1 << 16;
    int fit = TransportSettings.MIN_WINDOW_BYTES / size;
    for (int i = 0; i < fit; i++) {
      connection.send(transport.allocate(size).writeZero(size));
    }
    connection.flush();
    List<InboundMessage> held = new ArrayList<>();
    while (held.size() < fit) {
      held.add(server.messages.take());
    }
    assertThat(connection.isWritable()).isFalse();

    held.forEach(InboundMessage::close);

    client.room.acquire();
    assertThat(connection.isWritable()).isTrue();
  }

  @Test
  void aStreamWhoseWindowIsFullDoesNotHoldBackTheOthers() throws Exception {
    Transport transport = open("job");
    Connection connection = connect(transport);
    int size = 1 << 16;
    int fit = TransportSettings.MIN_WINDOW_BYTES / size;
    for (int i = 0; i < fit; i++) {
      connection.send(StreamId.SENDS, transport.allocate(size).writeZero(size));
    }
    connection.flush();
    List<InboundMessage> held = new ArrayList<>();
    while (held.size() < fit) {
      held.add(server.messages.take());
    }

    assertThat(StreamId.ALL.stream().filter(connection::isWritable))
        .containsExactly(StreamId.MAIN, StreamId.STATE);

    held.forEach(InboundMessage::close);
    client.room.acquire();
    assertThat(connection.isWritable(StreamId.SENDS)).isTrue();
  }

  @Test
  void aSmallMessageOvertakesATransferThatWasQueuedBeforeIt() throws Exception {
    Transport transport = open("job");
    Connection connection = connect(transport);
    int size = 1 << 16;
    for (int i = 0; i < 8; i++) {
      connection.send(StreamId.SENDS, transport.allocate(size).writeIntLE(i).writeZero(size - 4));
    }
    connection.send(StreamId.MAIN, transport.allocate(4).writeIntLE(-1));
    connection.flush();

    for (int expected = -1; expected < 8; expected++) {
      try (InboundMessage message = server.messages.take()) {
        assertThat(message.bytes().readIntLE()).isEqualTo(expected);
        assertThat(message.stream()).isEqualTo(expected < 0 ? StreamId.MAIN : StreamId.SENDS);
      }
    }
  }

  @Test
  void aSenderThatIgnoresTheWindowIsDropped() throws Exception {
    Transport transport = open("job");
    Connection connection = connect(transport);
    for (int i = 0; i < 10_000; i++) {
      connection.send(Unpooled.EMPTY_BUFFER);
    }
    connection.flush();

    assertThat(server.closed.get()).contains("more than its window");
  }

  @Test
  void closingDeliversWhatWasSentOnEveryStream() throws Exception {
    Transport transport = open("job");
    Connection connection = connect(transport);
    for (int i = 0; i < 4; i++) {
      for (StreamId stream : StreamId.ALL) {
        connection.send(stream, transport.allocate(200_000).writeZero(200_000));
      }
    }

    Thread.currentThread().interrupt();
    transport.close(Duration.ofSeconds(30));

    assertThat(Thread.interrupted())
        .as("an earlier interrupt is kept, and cuts nothing short")
        .isTrue();
    assertThat(server.closed.get()).isEqualTo("closed its connection");
    assertThat(server.messages).hasSize(4 * StreamId.ALL.size());
  }

  @Test
  void twoJobsRejectEachOtherAndEachErrorNamesBoth() throws Exception {
    InetSocketAddress address = open("red").listen(ANY_PORT, server);

    assertThatThrownBy(() -> client.dial(open("blue"), address))
        .hasMessageContaining("job \"red\" and this worker to job \"blue\"");
    assertThat(client.closeReason.get()).isEqualTo(CloseReason.INCOMPATIBLE);
    assertThat(server.refusal.get()).contains("job \"blue\" and the coordinator to job \"red\"");
  }

  @Test
  void anAbortLooksLikeABrokenPathToThePeer() throws Exception {
    Connection connection = connect(open("job"));
    server.connection.get();
    connection.abort();

    assertThat(server.closeReason.get()).isEqualTo(CloseReason.BROKEN);
  }

  @Test
  void aPortIsHeldUntilTheTransportCloses() throws Exception {
    Transport first = open("job");
    InetSocketAddress address = first.listen(ANY_PORT, server);
    assertThatThrownBy(() -> open("job").listen(address, server))
        .hasMessageContaining("cannot listen on")
        .hasMessageContaining(":" + address.getPort());

    first.close();

    assertThatThrownBy(() -> client.dial(open("job"), address))
        .hasMessageContaining("cannot be reached");
    assertThat(client.closeReason.get()).isEqualTo(CloseReason.REFUSED);
    assertThat(open("job").listen(address, server)).isEqualTo(address);
  }
}
