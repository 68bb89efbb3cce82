package io.gradwire.transport.internal;

import static io.gradwire.transport.internal.TransportFixture.ANY_PORT;
import static io.gradwire.transport.internal.TransportFixture.SECRET;
import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.util.Objects.requireNonNull;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.transport.internal.trust.KeyIdentity;
import io.gradwire.transport.internal.trust.SessionCertificate;
import io.netty.handler.ssl.JdkSslContext;
import io.netty.handler.ssl.SslContextBuilder;
import io.netty.handler.ssl.SslProvider;
import io.netty.handler.ssl.util.InsecureTrustManagerFactory;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import javax.net.ssl.SSLSocket;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Tests that unauthenticated peers are rejected, and that a member's connection keeps working after
 * each one.
 */
class UnauthenticatedPeerTest {
  /** Half the handshake timeout, so that a disconnect cannot be caused by that timeout. */
  private static final int PATIENCE_MS = 5000;

  private final TransportFixture fixture = new TransportFixture();
  private final RecordingListener server = new RecordingListener();
  private final Transport member = fixture.open(SECRET);
  private final InetSocketAddress address = fixture.open(SECRET).listen(ANY_PORT, server);
  private final List<Socket> sockets = new ArrayList<>();
  private RecordingProxy proxy;
  private Connection connection;

  @BeforeEach
  void connect() throws Exception {
    proxy = fixture.proxy(address);
    connection = new RecordingListener().dial(member, proxy.address());
    TransportFixture.send(member, connection, new byte[] {1});
    assertThat(server.take()).containsExactly(1);
  }

  @AfterEach
  void theMemberIsUndisturbed() throws Exception {
    TransportFixture.send(member, connection, new byte[] {2});
    assertThat(server.take()).containsExactly(2);
    assertThat(server.messages).isEmpty();
    for (Socket socket : sockets) {
      socket.close();
    }
    fixture.close();
  }

  private Socket openSocket() throws IOException {
    Socket socket = new Socket(address.getAddress(), address.getPort());
    socket.setSoTimeout(PATIENCE_MS);
    sockets.add(socket);
    return socket;
  }

  /** Returns everything received until the other side disconnects. */
  private static String sendAndReadReply(Socket socket, byte[] words)
      throws SocketTimeoutException {
    ByteArrayOutputStream answer = new ByteArrayOutputStream();
    try {
      socket.getOutputStream().write(words);
      socket.getInputStream().transferTo(answer);
    } catch (SocketTimeoutException e) {
      throw e;
    } catch (IOException reset) {
      // A reset is a disconnect too.
    }
    return answer.toString(ISO_8859_1);
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 0x16, 'G', 'T'})
  void garbageClosesTheSocket(int firstByte) throws IOException {
    Random random = new Random(firstByte);
    for (int i = 0; i < 20; i++) {
      byte[] garbage = new byte[20_000];
      random.nextBytes(garbage);
      garbage[0] = (byte) firstByte;
      assertThat(sendAndReadReply(openSocket(), garbage)).doesNotContain("job");
    }
  }

  @Test
  void aHandshakeThatNeverEndsIsCutOffAfterAFewKilobytes() throws IOException {
    // Two full records of a ClientHello that declares a length of 60 KB.
    byte[] words = new byte[2 * (5 + 9000)];
    byte[] start = {0x16, 3, 1, 9000 >> 8, 9000 & 0xff, 1, 0, 0x3e, 0};
    System.arraycopy(start, 0, words, 0, start.length);
    System.arraycopy(start, 0, words, 5 + 9000, 5);

    assertThat(sendAndReadReply(openSocket(), words)).doesNotContain("job");
  }

  @Test
  void aReplayedHandshakeDeliversNothing() throws IOException {
    assertThat(sendAndReadReply(openSocket(), proxy.proxiedSockets.get(0).up.toByteArray()))
        .doesNotContain("job");
    assertThat(server.arrivals.availablePermits()).isEqualTo(1);
  }

  @Test
  void aThousandIdleSocketsCannotKeepAMemberOut() throws Exception {
    for (int i = 0; i < 1000; i++) {
      openSocket();
    }

    assertThat(new RecordingListener().dial(member, address).key()).isEqualTo(SECRET.key());
    for (Socket oldest : sockets.subList(0, 400)) {
      assertThat(sendAndReadReply(oldest, new byte[0])).isEmpty();
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"copied certificate", "no certificate", "TLSv1.2"})
  void aHandshakeWithoutProofOfTheSecretFails(String flaw) throws IOException {
    SessionCertificate real = SessionCertificate.issue(requireNonNull(SECRET.identity()));
    SessionCertificate own =
        flaw.equals("TLSv1.2") ? real : SessionCertificate.issue(KeyIdentity.generate());
    SslContextBuilder builder =
        SslContextBuilder.forClient()
            .sslProvider(SslProvider.JDK)
            .trustManager(InsecureTrustManagerFactory.INSTANCE);
    if (!flaw.equals("no certificate")) {
      builder.keyManager(
          new ForgedCertificateChain(own.key(), own.chain().get(0), real.chain().get(1)));
    }
    SSLSocket socket =
        (SSLSocket)
            ((JdkSslContext) builder.build())
                .context()
                .getSocketFactory()
                .createSocket(openSocket(), "", address.getPort(), true);
    socket.setEnabledProtocols(new String[] {flaw.equals("TLSv1.2") ? flaw : "TLSv1.3"});

    assertThat(sendAndReadReply(socket, RawSocketTest.hello(4))).isEmpty();
    assertThat(server.arrivals.availablePermits()).isEqualTo(1);
  }
}
