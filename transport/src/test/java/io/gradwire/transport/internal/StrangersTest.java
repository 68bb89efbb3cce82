package io.gradwire.transport.internal;

import static io.gradwire.transport.internal.Rig.ANY_PORT;
import static io.gradwire.transport.internal.Rig.SECRET;
import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.util.Objects.requireNonNull;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.transport.internal.trust.Identity;
import io.gradwire.transport.internal.trust.Passport;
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

/** Tests that unauthenticated peers are rejected, and that a member's connection keeps working after each one. */
class StrangersTest {
  /** Half the handshake timeout, so that a disconnect cannot be caused by that timeout. */
  private static final int PATIENCE_MS = 5000;

  private final Rig rig = new Rig();
  private final Inbox server = new Inbox();
  private final Transport member = rig.open(SECRET);
  private final InetSocketAddress address = rig.open(SECRET).listen(ANY_PORT, server);
  private final List<Socket> sockets = new ArrayList<>();
  private Tap tap;
  private Connection connection;

  @BeforeEach
  void connect() throws Exception {
    tap = rig.tap(address);
    connection = new Inbox().dial(member, tap.address());
    Rig.send(member, connection, new byte[] {1});
    assertThat(server.take()).containsExactly(1);
  }

  @AfterEach
  void theMemberIsUndisturbed() throws Exception {
    Rig.send(member, connection, new byte[] {2});
    assertThat(server.take()).containsExactly(2);
    assertThat(server.parcels).isEmpty();
    for (Socket socket : sockets) {
      socket.close();
    }
    rig.close();
  }

  private Socket knock() throws IOException {
    Socket socket = new Socket(address.getAddress(), address.getPort());
    socket.setSoTimeout(PATIENCE_MS);
    sockets.add(socket);
    return socket;
  }

  /** Returns everything received until the other side disconnects. */
  private static String answerTo(Socket socket, byte[] words) throws SocketTimeoutException {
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
  void garbageIsHungUpOn(int firstByte) throws IOException {
    Random random = new Random(firstByte);
    for (int i = 0; i < 20; i++) {
      byte[] garbage = new byte[20_000];
      random.nextBytes(garbage);
      garbage[0] = (byte) firstByte;
      assertThat(answerTo(knock(), garbage)).doesNotContain("job");
    }
  }

  @Test
  void aHandshakeThatNeverEndsIsCutOffAfterAFewKilobytes() throws IOException {
    // Two full records of a ClientHello that declares a length of 60 KB.
    byte[] words = new byte[2 * (5 + 9000)];
    byte[] start = {0x16, 3, 1, 9000 >> 8, 9000 & 0xff, 1, 0, 0x3e, 0};
    System.arraycopy(start, 0, words, 0, start.length);
    System.arraycopy(start, 0, words, 5 + 9000, 5);

    assertThat(answerTo(knock(), words)).doesNotContain("job");
  }

  @Test
  void aReplayedHandshakeAndItsMessagesAreWorthless() throws IOException {
    assertThat(answerTo(knock(), tap.passages.get(0).up.toByteArray())).doesNotContain("job");
    assertThat(server.arrivals.availablePermits()).isEqualTo(1);
  }

  @Test
  void aThousandIdleSocketsCannotKeepAMemberOut() throws Exception {
    for (int i = 0; i < 1000; i++) {
      knock();
    }

    assertThat(new Inbox().dial(member, address).key()).isEqualTo(SECRET.key());
    for (Socket oldest : sockets.subList(0, 400)) {
      assertThat(answerTo(oldest, new byte[0])).isEmpty();
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"copied certificate", "no certificate", "TLSv1.2"})
  void aHandshakeWithoutProofOfTheSecretFails(String flaw) throws IOException {
    Passport real = Passport.issue(requireNonNull(SECRET.identity()));
    Passport own = flaw.equals("TLSv1.2") ? real : Passport.issue(Identity.generate());
    SslContextBuilder builder =
        SslContextBuilder.forClient()
            .sslProvider(SslProvider.JDK)
            .trustManager(InsecureTrustManagerFactory.INSTANCE);
    if (!flaw.equals("no certificate")) {
      builder.keyManager(new ShownChain(own.key(), own.chain().get(0), real.chain().get(1)));
    }
    SSLSocket socket =
        (SSLSocket)
            ((JdkSslContext) builder.build())
                .context()
                .getSocketFactory()
                .createSocket(knock(), "", address.getPort(), true);
    socket.setEnabledProtocols(new String[] {flaw.equals("TLSv1.2") ? flaw : "TLSv1.3"});

    assertThat(answerTo(socket, RawSocketTest.hello(4))).isEmpty();
    assertThat(server.arrivals.availablePermits()).isEqualTo(1);
  }
}
