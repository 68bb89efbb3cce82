package io.gradwire.transport.internal;

import static io.gradwire.transport.internal.TransportFixture.ANY_PORT;
import static io.gradwire.transport.internal.TransportFixture.SECRET;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.trust.KeyIdentity;
import io.gradwire.transport.internal.trust.PeerRole;
import io.gradwire.transport.internal.trust.TrustConfig;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.function.Predicate;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Tests two workers that have no listening port, and so connect through relays. */
class RelayTest {
  private static final long NAME = 42;

  private final TransportFixture fixture = new TransportFixture();
  private final RecordingListener callee = new RecordingListener();
  @TempDir Path folder;

  @AfterEach
  void close() throws IOException {
    fixture.close();
  }

  private Transport worker(
      TrustConfig trust, int connections, long name, InetSocketAddress... relays) {
    Transport transport =
        fixture.open(TransportFixture.settings(trust, connections, relays), ChannelProvider.tcp());
    callee.role = PeerRole.WORKER;
    transport.listenViaRelays(name, name == NAME ? callee : new RecordingListener());
    return transport;
  }

  /** Dials repeatedly, as a link does while the workers are still connecting to their relays. */
  private static RecordingListener dialUntil(
      Transport from, String key, Predicate<RecordingListener> settled) {
    while (true) {
      RecordingListener call = new RecordingListener();
      from.dialThroughRelay(key, NAME, new byte[0], call);
      if (settled.test(call)) {
        return call;
      }
    }
  }

  private static Predicate<RecordingListener> goesThrough(InetSocketAddress relay) {
    return call ->
        call.connection
            .handle(
                (open, failure) -> open != null && open.relay().equals(ErrorText.address(relay)))
            .join();
  }

  private static Predicate<RecordingListener> failsWith(String words) {
    return call -> call.closed.join().contains(words);
  }

  @Test
  void aRelayWithoutTheSecretForwardsEveryStripeAndSeesNoFrame() throws Exception {
    KeyIdentity relayKey = KeyIdentity.generate();
    TrustConfig relay = TransportFixture.key(relayKey, folder.resolve("relay"), SECRET.key());
    TrustConfig job =
        TransportFixture.key(SECRET.identity(), folder.resolve("job"), relayKey + " relay");
    RecordingProxy proxy = fixture.proxy(fixture.open(relay).serveAsRelay(ANY_PORT));
    worker(job, 2, NAME, proxy.address());
    Transport caller = worker(job, 2, 1, proxy.address());
    RecordingListener call = dialUntil(caller, SECRET.key(), goesThrough(proxy.address()));
    byte[] message = "my gradient ".repeat(20_000).getBytes(UTF_8);

    // Each worker has one control connection, and three sockets for the relayed connection.
    while (proxy.proxiedSockets.stream()
            .filter(proxiedSocket -> proxiedSocket.up.size() > 16_000)
            .count()
        < 3) {
      TransportFixture.send(caller, call.connection.get(), message);
      assertThat(callee.take()).isEqualTo(message);
    }

    assertThat(proxy.proxiedSockets).hasSize(8);
    assertThat(proxy.capture()).doesNotContain("GRADWIRE", "my gradient");
    assertThat(call.connection.get().key()).isEqualTo(SECRET.key());

    Files.writeString(folder.resolve("relay"), "");
    assertThat(call.closeReason.get()).isEqualTo(CloseReason.BROKEN);
  }

  @Test
  void theRelayThatAnswersFirstIsTakenAndTheOtherWhenThatOneDies() throws Exception {
    RecordingProxy slow = fixture.proxy(fixture.open(SECRET).serveAsRelay(ANY_PORT));
    RecordingProxy fast = fixture.proxy(fixture.open(SECRET).serveAsRelay(ANY_PORT));
    worker(SECRET, 0, NAME, slow.address(), fast.address());
    Transport caller = worker(SECRET, 0, 1, slow.address(), fast.address());
    slow.arrivals.acquire(2);
    slow.proxiedSockets.forEach(line -> line.setHeld(true));

    RecordingListener first = dialUntil(caller, SECRET.key(), goesThrough(fast.address()));
    slow.proxiedSockets.forEach(line -> line.setHeld(false));
    fast.close();

    assertThat(first.closeReason.get()).isEqualTo(CloseReason.BROKEN);
    RecordingListener second = dialUntil(caller, SECRET.key(), goesThrough(slow.address()));
    TransportFixture.send(caller, second.connection.get(), new byte[] {7});
    assertThat(callee.take()).containsExactly(7);
  }

  @Test
  void aTicketIsValidOnlyOnce() throws Exception {
    InetSocketAddress relay = fixture.open(SECRET).serveAsRelay(ANY_PORT);
    RecordingProxy proxy = fixture.proxy(relay);
    worker(SECRET, 0, NAME, relay);
    Transport caller = worker(SECRET, 0, 1, proxy.address());
    RecordingListener call = dialUntil(caller, SECRET.key(), goesThrough(proxy.address()));

    try (Socket thief = new Socket(relay.getAddress(), relay.getPort())) {
      thief
          .getOutputStream()
          .write(Arrays.copyOf(proxy.proxiedSockets.get(1).up.toByteArray(), 17));
      assertThat(thief.getInputStream().readAllBytes()).isEmpty();
    }
    TransportFixture.send(caller, call.connection.get(), new byte[] {7});
    assertThat(callee.take()).containsExactly(7);
  }

  @Test
  void aRelayIdIsScopedToItsKey() throws Exception {
    InetSocketAddress relay = fixture.open(SECRET).serveAsRelay(ANY_PORT);
    worker(SECRET, 0, NAME, relay);
    Transport caller = worker(SECRET, 0, 1, relay);
    dialUntil(caller, SECRET.key(), goesThrough(relay));

    RecordingListener call = new RecordingListener();
    caller.dialThroughRelay(KeyIdentity.generate().fingerprint(), NAME, new byte[0], call);

    assertThat(call.closed.get()).contains("does not know it");
    assertThat(call.closeReason.get()).isEqualTo(CloseReason.REFUSED);
  }

  @Test
  void anUnauthorizedWorkerGetsTheRelaysRejectionReason() {
    InetSocketAddress relay = fixture.open(SECRET).serveAsRelay(ANY_PORT);
    Transport stranger =
        worker(TransportFixture.secret("some other words, and enough of them"), 0, 1, relay);

    RecordingListener call = dialUntil(stranger, SECRET.key(), failsWith("has another secret"));

    assertThat(call.closeReason.join()).isEqualTo(CloseReason.UNREACHABLE);
  }
}
