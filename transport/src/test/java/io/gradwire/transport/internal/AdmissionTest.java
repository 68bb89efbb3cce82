package io.gradwire.transport.internal;

import static io.gradwire.transport.internal.Rig.ANY_PORT;
import static io.gradwire.transport.internal.Rig.SECRET;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.transport.internal.netty.Medium;
import io.gradwire.transport.internal.trust.Identity;
import io.gradwire.transport.internal.trust.Party;
import io.gradwire.transport.internal.trust.Role;
import io.gradwire.transport.internal.trust.Trust;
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

/** Tests which peers are admitted, which errors the others get, and what is visible on the network. */
class AdmissionTest {
  private static final Identity HOST = Identity.generate();
  private static final Identity GUEST = Identity.generate();

  private final Rig rig = new Rig();
  private final Inbox server = new Inbox();
  private final Inbox client = new Inbox();
  @TempDir Path folder;

  @AfterEach
  void close() throws IOException {
    rig.close();
  }

  private Trust host(String... lines) throws IOException {
    return Rig.key(HOST, folder.resolve("host"), lines);
  }

  private Trust guest(String... lines) throws IOException {
    return Rig.key(GUEST, folder.resolve("guest"), lines);
  }

  private Connection connect(Trust from, Trust to) throws Exception {
    return client.dial(rig.open(from), rig.open(to).listen(ANY_PORT, server));
  }

  private String captureOfASentence(Trust trust, Medium from, Medium to) throws Exception {
    Tap tap = rig.tap(rig.open(Rig.settings(trust, 0), to).listen(ANY_PORT, server));
    Transport transport = rig.open(Rig.settings(trust, 0), from);
    Connection connection = client.dial(transport, tap.address(), "my greeting".getBytes(UTF_8));
    Rig.send(transport, connection, "my gradient".getBytes(UTF_8));
    assertThat(server.take()).asString().isEqualTo("my gradient");
    return tap.capture();
  }

  @ParameterizedTest
  @CsvSource({"true, true", "true, false", "false, true"})
  void theWireShowsNoFrameWhicheverEnginesMeet(boolean nativeClient, boolean nativeServer)
      throws Exception {
    assertThat(
            captureOfASentence(
                SECRET,
                nativeClient ? Medium.tcp() : Medium.portable(),
                nativeServer ? Medium.tcp() : Medium.portable()))
        .doesNotContain("GRADWIRE", "gradwire", "my greeting", "my gradient")
        .as("the extension that selects TLS 1.3")
        .contains("\0+\0\2\3\4");
  }

  @Test
  void withoutASecretItShowsThemAll() throws Exception {
    assertThat(captureOfASentence(Trust.NONE, Medium.tcp(), Medium.tcp()))
        .contains("GRADWIRE", "my greeting", "my gradient");
  }

  @Test
  void aWrongSecretIsNamedOnBothSides() throws Exception {
    assertThatThrownBy(() -> connect(Rig.secret("some other words, and enough of them"), SECRET))
        .hasMessageContaining("has another secret; set the same GRADWIRE_SECRET")
        .hasMessageNotContaining("words");
    assertThat(client.ending.get()).isEqualTo(Ending.INCOMPATIBLE);
    assertThat(server.refusal.get()).contains("has another secret");
    assertThat(server.wasStranger).isTrue();
    assertThat(server.connection).isNotDone();
  }

  @Test
  void aResetDuringTheHandshakeIsWorthAnotherTry() throws Exception {
    Transport transport = rig.open(SECRET);
    try (ServerSocket forwarder = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      // The reset may arrive before or after the first TLS message is written.
      for (int dial = 0; dial < 40; dial++) {
        Inbox listener = new Inbox();
        transport.dial(
            (InetSocketAddress) forwarder.getLocalSocketAddress(),
            Party.COORDINATOR,
            new byte[0],
            listener);
        try (Socket socket = forwarder.accept()) {
          socket.setSoLinger(true, 0);
          socket.getInputStream().skipNBytes(dial % 2);
        }
        assertThat(listener.ending.get()).isIn(Ending.BROKEN, Ending.UNREACHABLE, Ending.REFUSED);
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
    assertThatThrownBy(() -> connect(dialler ? SECRET : Trust.NONE, dialler ? Trust.NONE : SECRET))
        .hasMessageContaining(told);
    assertThat(client.ending.get()).isEqualTo(Ending.INCOMPATIBLE);
    assertThat(server.refusal.get()).contains(logged);
    assertThat(server.connection).isNotDone();
  }

  @Test
  void anUnknownKeyIsToldSo() throws Exception {
    assertThatThrownBy(() -> connect(guest(HOST + " coordinator"), host(GUEST + " relay")))
        .hasMessageContaining("does not allow the key " + GUEST);
    assertThat(client.ending.get()).isEqualTo(Ending.DENIED);
    assertThat(server.refusal.get()).contains("add the line \"" + GUEST + " worker\"");
    assertThat(server.connection).isNotDone();
  }

  @Test
  void aWorkersKeyCannotPoseAsTheCoordinator() {
    assertThatThrownBy(() -> connect(guest(HOST + " worker"), host(GUEST + " worker")))
        .hasMessageContaining("does not list as a coordinator");
    assertThat(server.connection).isNotDone();
  }

  @Test
  void aKeyComesInAsSoonAsItIsAddedAndGoesWhenItIsRemoved() throws Exception {
    InetSocketAddress address = rig.open(host()).listen(ANY_PORT, server);
    Transport guest = rig.open(guest(HOST + " coordinator"));
    Files.writeString(folder.resolve("host"), GUEST + "\n");

    assertThat(client.dial(guest, address).key()).isEqualTo(HOST.fingerprint());
    assertThat(server.connection.get().key()).isEqualTo(GUEST.fingerprint());

    Files.writeString(folder.resolve("host"), "# " + GUEST + "\n");
    assertThat(server.ending.get()).isEqualTo(Ending.DENIED);
    assertThat(client.closed.get()).contains("has removed it");
  }

  @Test
  void aWorkerHoldsAPeerBackUntilItsKeyIsVouchedFor() throws Exception {
    server.role = Role.WORKER;
    InetSocketAddress address = rig.open(host(GUEST + " worker")).listen(ANY_PORT, server);
    Transport guest = rig.open(guest());
    guest.dial(address, Party.worker(HOST.fingerprint()), new byte[0], client);
    server.inquiries.acquire(2);
    assertThat(server.connection).isNotDone();

    server.expected.add(GUEST.fingerprint());

    assertThat(client.connection.get().key()).isEqualTo(HOST.fingerprint());
  }

  @Test
  void anotherKeyAtAPeersAddressIsNotThatPeer() throws Exception {
    server.role = Role.WORKER;
    server.expected.add(GUEST.fingerprint());
    InetSocketAddress address = rig.open(host()).listen(ANY_PORT, server);

    rig.open(guest(HOST + " worker"))
        .dial(address, Party.worker(Identity.generate().fingerprint()), new byte[0], client);

    assertThat(client.closed.get()).contains("another key answers");
    assertThat(server.connection).isNotDone();
  }

  @Test
  void aChangedBitBreaksTheConnectionAndDeliversNothing() throws Exception {
    Tap tap = rig.tap(rig.open(SECRET).listen(ANY_PORT, server));
    Transport transport = rig.open(SECRET);
    Connection connection = client.dial(transport, tap.address());
    tap.passages.get(0).garble();
    Rig.send(transport, connection, new byte[100]);

    assertThat(server.ending.get()).isEqualTo(Ending.BROKEN);
    assertThat(server.parcels).isEmpty();
  }

  /** Uses in-memory channels, so that no traffic can leave this JVM. */
  @ParameterizedTest
  @ValueSource(strings = {"0.0.0.0", "192.0.2.1", "2001:db8::1"})
  void beyondLoopbackTakesASecretOrAWaiver(String host) throws Exception {
    Medium memory = Medium.memory();
    InetSocketAddress far = new InetSocketAddress(InetAddress.getByName(host), 7);
    Transport bare = rig.open(Rig.settings(Trust.NONE, 0), memory);
    Transport waived = rig.open(Rig.settings(new Trust(null, null, true), 0), memory);

    assertThatThrownBy(() -> bare.listen(far, server))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContainingAll("GRADWIRE_SECRET", "GRADWIRE_KEY_FILE", "GRADWIRE_INSECURE=true");
    waived.listen(far, server);
    assertThatThrownBy(() -> client.dial(bare, far)).hasMessageContaining("GRADWIRE_SECRET");
    assertThat(new Inbox().dial(waived, far).key()).isEmpty();
  }
}
