package io.gradwire.transport.internal;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.Arrays;
import java.util.HexFormat;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests a transport against a plain socket that sends handcrafted bytes. */
class RawSocketTest {
  private final RecordingListener server = new RecordingListener();
  private final Transport transport =
      new NettyTransport(
          new TransportSettings("job", Duration.ofMillis(500), 1, null), ChannelProvider.tcp());
  private final InetSocketAddress address =
      transport.listen(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), server);

  @AfterEach
  void close() {
    transport.close();
  }

  private Socket connectAndSend(byte[]... pieces) throws IOException {
    Socket socket = new Socket(address.getAddress(), address.getPort());
    socket.setSoTimeout(60_000);
    for (byte[] piece : pieces) {
      socket.getOutputStream().write(piece);
    }
    return socket;
  }

  /** Builds the handshake in its documented format, requesting a heartbeat every 20 ms. */
  static byte[] hello(int version) {
    ByteBuffer bytes = ByteBuffer.allocate(38).order(ByteOrder.LITTLE_ENDIAN);
    bytes.put("GRADWIRE".getBytes(UTF_8)).putInt(version).putInt(1 | 22 << 8);
    return bytes
        .putInt(1 << 20)
        .putInt(20)
        .put((byte) 0)
        .putLong(0)
        .put((byte) 3)
        .put("job".getBytes(UTF_8))
        .put((byte) 0)
        .array();
  }

  @Test
  void garbageGetsNoAnswerAndDisturbsNobody() throws Exception {
    try (Socket stranger = connectAndSend("GET / HTTP/1.1\r\n\r\n".getBytes(UTF_8))) {
      assertThat(stranger.getInputStream().readAllBytes()).isEmpty();
    }
    try (Socket peer = connectAndSend(hello(4), new byte[] {2, 1, 0, 0, 7})) {
      assertThat(server.take()).containsExactly(7);
    }
    assertThat(server.refusal).isNotDone();
  }

  @Test
  void anIdleUnauthenticatedPeerIsDroppedAtTheDeadline() throws Exception {
    try (Socket stranger = connectAndSend("GRAD".getBytes(UTF_8))) {
      assertThat(stranger.getInputStream().readAllBytes()).isEmpty();
    }
  }

  @Test
  void aPeerOfAnotherVersionReceivesOurVersion() throws Exception {
    try (Socket newer = connectAndSend(hello(9))) {
      assertThat(newer.getInputStream().readNBytes(12)).isEqualTo(Arrays.copyOf(hello(4), 12));
      assertThat(server.refusal.get()).contains("version 9 and the coordinator speaks version 4");
    }
  }

  @ParameterizedTest
  @CsvSource({
    "02ffffff, malformed frame",
    "63000000, malformed frame",
    "c2000000, malformed frame",
    "0301000000, malformed frame",
    "01000000, out of turn",
    "0809000000000000ff01000007, fits no message",
    "08090000000000000002000007, fits no message",
    "08090000ffffffff0001000007, fits no message",
    "0809000001000000000100000708090000010000000001000007, fits no message"
  })
  void aBadHeaderEndsTheConnection(String header, String reason) throws Exception {
    try (Socket peer = connectAndSend(hello(4), HexFormat.of().parseHex(header))) {
      assertThat(server.closed.get()).contains(reason);
    }
  }

  @Test
  void aSilentPeerReceivesHeartbeatsAndIsThenDropped() throws Exception {
    try (Socket peer = connectAndSend(hello(4))) {
      byte[] heard = peer.getInputStream().readAllBytes();

      assertThat(HexFormat.of().formatHex(heard, 38, heard.length)).matches("(04000000){5,}");
      assertThat(server.closed.get()).contains("sent nothing for 500ms", "GRADWIRE_PEER_TIMEOUT");
    }
  }

  @Test
  void aMessageMayTakeLongerThanThePeerTimeout() throws Exception {
    TransportSettings slow =
        new TransportSettings("job", Duration.ofSeconds(30), 1, LinkProfile.parse("400kbit"));
    try (Transport client = new NettyTransport(slow, ChannelProvider.tcp())) {
      Connection connection = new RecordingListener().dial(client, address);
      connection.send(client.allocate(75_000).writeZero(75_000));
      connection.flush();
      client.close(Duration.ofSeconds(30));
    }
    assertThat(server.closed.get()).isEqualTo("closed its connection");
    assertThat(server.take()).hasSize(75_000);
  }

  @Test
  void aGracefulCloseWaitsThePeerTimeoutForAPausedPeer() throws Exception {
    try (Transport patient =
            new NettyTransport(
                new TransportSettings("job", Duration.ofSeconds(4), 1, null),
                ChannelProvider.tcp());
        Socket paused = new Socket()) {
      paused.connect(
          patient.listen(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), server));
      paused.getOutputStream().write(hello(4));
      long startNs = System.nanoTime();
      server.connection.get();

      patient.close(Duration.ofMinutes(1));

      assertThat(Duration.ofNanos(System.nanoTime() - startNs))
          .isGreaterThan(Duration.ofMillis(3500));
      assertThat(server.closed.get()).contains("sent nothing for 4s");
    }
  }

  @Test
  void diallingAnotherProtocolFailsWithTheReason() throws Exception {
    try (ServerSocket other = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      RecordingListener dialler = new RecordingListener();
      transport.dial(
          (InetSocketAddress) other.getLocalSocketAddress(),
          ExpectedPeer.SERVER,
          new byte[0],
          dialler);
      try (Socket accepted = other.accept()) {
        accepted.getOutputStream().write("SSH-2.0\r\n".getBytes(UTF_8));
        assertThat(dialler.closed.get()).contains("check the address");
        assertThat(dialler.closeReason.get()).isEqualTo(CloseReason.INCOMPATIBLE);
      }
    }
  }
}
