package io.gradwire.transport.internal;

import static io.gradwire.transport.internal.TransportFixture.ANY_PORT;
import static io.gradwire.transport.internal.TransportFixture.SECRET;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.KeyIdentity;
import io.gradwire.transport.internal.trust.PeerRole;
import io.gradwire.transport.internal.trust.TrustConfig;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Tests which peers are admitted, which errors the others get, and what is visible on the network.
 */
class AuthenticationTest {
  private static final KeyIdentity HOST = KeyIdentity.generate();
  private static final KeyIdentity GUEST = KeyIdentity.generate();

  private final TransportFixture fixture = new TransportFixture();
  private final RecordingListener server = new RecordingListener();
  private final RecordingListener client = new RecordingListener();
  @TempDir Path folder;

  @AfterEach
  void close() throws IOException {
    fixture.close();
  }

  private TrustConfig serverTrust(String... lines) throws IOException {
    return TransportFixture.key(HOST, folder.resolve("host"), lines);
  }

  private TrustConfig clientTrust(String... lines) throws IOException {
    return TransportFixture.key(GUEST, folder.resolve("guest"), lines);
  }

  private Connection connect(TrustConfig from, TrustConfig to) throws Exception {
    return client.dial(fixture.open(from), fixture.open(to).listen(ANY_PORT, server));
  }

  private String captureTraffic(TrustConfig trust, ChannelProvider from, ChannelProvider to)
      throws Exception {
    RecordingProxy proxy =
        fixture.proxy(
            fixture.open(TransportFixture.settings(trust, 0), to).listen(ANY_PORT, server));
    Transport transport = fixture.open(TransportFixture.settings(trust, 0), from);
    Connection connection = client.dial(transport, proxy.address(), "my greeting".getBytes(UTF_8));
    TransportFixture.send(transport, connection, "my gradient".getBytes(UTF_8));
    assertThat(server.take()).asString().isEqualTo("my gradient");
    return proxy.capture();
  }

  @ParameterizedTest
  @CsvSource({"true, true", "true, false", "false, true"})
  void theWireShowsNoFrameWhicheverEnginesMeet(boolean nativeClient, boolean nativeServer)
      throws Exception {
    assertThat(
            captureTraffic(
                SECRET,
                nativeClient ? ChannelProvider.tcp() : ChannelProvider.portable(),
                nativeServer ? ChannelProvider.tcp() : ChannelProvider.portable()))
        .doesNotContain("GRADWIRE", "gradwire", "my greeting", "my gradient")
        .as("the extension that selects TLS 1.3")
        .contains("\0+\0\2\3\4");
  }

  @Test
  void withoutASecretTrafficIsPlaintext() throws Exception {
    assertThat(captureTraffic(TrustConfig.NONE, ChannelProvider.tcp(), ChannelProvider.tcp()))
        .contains("GRADWIRE", "my greeting", "my gradient");
  }

  @Test
  void aWrongSecretIsNamedOnBothSides() throws Exception {
    assertThatThrownBy(
            () -> connect(TransportFixture.secret("some other words, and enough of them"), SECRET))
        .hasMessageContaining("has another secret; set the same GRADWIRE_SECRET")
        .hasMessageNotContaining("words");
    assertThat(client.closeReason.get()).isEqualTo(CloseReason.INCOMPATIBLE);
    assertThat(server.refusal.get()).contains("has another secret");
    assertThat(server.wasStranger).isTrue();
    assertThat(server.connection).isNotDone();
  }

  @Test
  void aResetDuringTheHandshakeIsRetryable() throws Exception {
    Transport transport = fixture.open(SECRET);
    try (ServerSocket forwarder = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      // The reset may arrive before or after the first TLS message is written.
      for (int dial = 0; dial < 40; dial++) {
        RecordingListener listener = new RecordingListener();
        transport.dial(
            (InetSocketAddress) forwarder.getLocalSocketAddress(),
            ExpectedPeer.COORDINATOR,
            new byte[0],
            listener);
        try (Socket socket = forwarder.accept()) {
          socket.setSoLinger(true, 0);
          socket.getInputStream().skipNBytes(dial % 2);
        }
        assertThat(listener.closeReason.get())
            .isIn(CloseReason.BROKEN, CloseReason.UNREACHABLE, CloseReason.REFUSED);
      }
    }
  }

  @ParameterizedTest
  @CsvSource({
    "true, has no secret or key, has a secret or key",
    "false, admits only those with its secret, has no secret or key"
  })
  void aSecretOnOneSideOnlyIsNamedOnBoth(boolean dialler, String told, String logged)
      throws Exception {
    assertThatThrownBy(
            () -> connect(dialler ? SECRET : TrustConfig.NONE, dialler ? TrustConfig.NONE : SECRET))
        .hasMessageContaining(told);
    assertThat(client.closeReason.get()).isEqualTo(CloseReason.INCOMPATIBLE);
    assertThat(server.refusal.get()).contains(logged);
    assertThat(server.connection).isNotDone();
  }

  @Test
  void anUnknownKeyIsRejectedWithTheReason() throws Exception {
    assertThatThrownBy(
            () -> connect(clientTrust(HOST + " coordinator"), serverTrust(GUEST + " relay")))
        .hasMessageContaining("does not allow the key " + GUEST);
    assertThat(client.closeReason.get()).isEqualTo(CloseReason.DENIED);
    assertThat(server.refusal.get()).contains("add the line \"" + GUEST + " worker\"");
    assertThat(server.connection).isNotDone();
  }

  @Test
  void aWorkersKeyCannotPoseAsTheCoordinator() {
    assertThatThrownBy(() -> connect(clientTrust(HOST + " worker"), serverTrust(GUEST + " worker")))
        .hasMessageContaining("does not list as a coordinator");
    assertThat(server.connection).isNotDone();
  }

  @Test
  void allowListChangesAdmitAndDisconnectAKey() throws Exception {
    InetSocketAddress address = fixture.open(serverTrust()).listen(ANY_PORT, server);
    Transport guest = fixture.open(clientTrust(HOST + " coordinator"));
    Files.writeString(folder.resolve("host"), GUEST + "\n");

    assertThat(client.dial(guest, address).key()).isEqualTo(HOST.fingerprint());
    assertThat(server.connection.get().key()).isEqualTo(GUEST.fingerprint());

    Files.writeString(folder.resolve("host"), "# " + GUEST + "\n");
    assertThat(server.closeReason.get()).isEqualTo(CloseReason.DENIED);
    assertThat(client.closed.get()).contains("has removed it");
  }

  @Test
  void aWorkerDelaysAPeerUntilItsKeyIsAnnounced() throws Exception {
    server.role = PeerRole.WORKER;
    InetSocketAddress address =
        fixture.open(serverTrust(GUEST + " worker")).listen(ANY_PORT, server);
    Transport guest = fixture.open(clientTrust());
    guest.dial(address, ExpectedPeer.worker(HOST.fingerprint()), new byte[0], client);
    server.inquiries.acquire(2);
    assertThat(server.connection).isNotDone();

    server.expected.add(GUEST.fingerprint());

    assertThat(client.connection.get().key()).isEqualTo(HOST.fingerprint());
  }

  @Test
  void anotherKeyAtAPeersAddressIsNotThatPeer() throws Exception {
    server.role = PeerRole.WORKER;
    server.expected.add(GUEST.fingerprint());
    InetSocketAddress address = fixture.open(serverTrust()).listen(ANY_PORT, server);

    fixture
        .open(clientTrust(HOST + " worker"))
        .dial(
            address,
            ExpectedPeer.worker(KeyIdentity.generate().fingerprint()),
            new byte[0],
            client);

    assertThat(client.closed.get()).contains("another key answers");
    assertThat(server.connection).isNotDone();
  }

  @Test
  void aChangedBitBreaksTheConnectionAndDeliversNothing() throws Exception {
    RecordingProxy proxy = fixture.proxy(fixture.open(SECRET).listen(ANY_PORT, server));
    Transport transport = fixture.open(SECRET);
    Connection connection = client.dial(transport, proxy.address());
    proxy.proxiedSockets.get(0).garble();
    TransportFixture.send(transport, connection, new byte[100]);

    assertThat(server.closeReason.get()).isEqualTo(CloseReason.BROKEN);
    assertThat(server.messages).isEmpty();
  }

  /** Uses in-memory channels, so that no traffic can leave this JVM. */
  @ParameterizedTest
  @ValueSource(strings = {"0.0.0.0", "192.0.2.1", "2001:db8::1"})
  void beyondLoopbackNeedsASecretOrTheInsecureSetting(String host) throws Exception {
    ChannelProvider memory = ChannelProvider.memory();
    InetSocketAddress far = new InetSocketAddress(InetAddress.getByName(host), 7);
    Transport bare = fixture.open(TransportFixture.settings(TrustConfig.NONE, 0), memory);
    Transport waived =
        fixture.open(TransportFixture.settings(new TrustConfig(null, null, true), 0), memory);

    assertThatThrownBy(() -> bare.listen(far, server))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContainingAll("GRADWIRE_SECRET", "GRADWIRE_KEY_FILE", "GRADWIRE_INSECURE=true");
    waived.listen(far, server);
    assertThatThrownBy(() -> client.dial(bare, far)).hasMessageContaining("GRADWIRE_SECRET");
    assertThat(new RecordingListener().dial(waived, far).key()).isEmpty();
  }
}
