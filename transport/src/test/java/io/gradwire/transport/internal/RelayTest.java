package io.gradwire.transport.internal;

import static io.gradwire.transport.internal.Rig.ANY_PORT;
import static io.gradwire.transport.internal.Rig.SECRET;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.transport.internal.netty.Medium;
import io.gradwire.transport.internal.trust.Identity;
import io.gradwire.transport.internal.trust.Role;
import io.gradwire.transport.internal.trust.Trust;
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

  private final Rig rig = new Rig();
  private final Inbox callee = new Inbox();
  @TempDir Path folder;

  @AfterEach
  void close() throws IOException {
    rig.close();
  }

  private Transport worker(Trust trust, int connections, long name, InetSocketAddress... relays) {
    Transport transport = rig.open(Rig.settings(trust, connections, relays), Medium.tcp());
    callee.role = Role.WORKER;
    transport.answerTo(name, name == NAME ? callee : new Inbox());
    return transport;
  }

  /** Dials repeatedly, as a link does while the workers are still connecting to their relays. */
  private static Inbox callUntil(Transport from, String key, Predicate<Inbox> settled) {
    while (true) {
      Inbox call = new Inbox();
      from.dialThroughRelay(key, NAME, new byte[0], call);
      if (settled.test(call)) {
        return call;
      }
    }
  }

  private static Predicate<Inbox> goesThrough(InetSocketAddress relay) {
    return call ->
        call.connection
            .handle((open, failure) -> open != null && open.relay().equals(Addresses.format(relay)))
            .join();
  }

  private static Predicate<Inbox> failsWith(String words) {
    return call -> call.closed.join().contains(words);
  }

  @Test
  void aRelayWithoutTheSecretForwardsEveryStripeAndSeesNoFrame() throws Exception {
    Identity relayKey = Identity.generate();
    Trust relay = Rig.key(relayKey, folder.resolve("relay"), SECRET.key());
    Trust job = Rig.key(SECRET.identity(), folder.resolve("job"), relayKey + " relay");
    Tap tap = rig.tap(rig.open(relay).relay(ANY_PORT));
    worker(job, 2, NAME, tap.address());
    Transport caller = worker(job, 2, 1, tap.address());
    Inbox call = callUntil(caller, SECRET.key(), goesThrough(tap.address()));
    byte[] message = "my gradient ".repeat(20_000).getBytes(UTF_8);

    // Each worker has one control connection, and three sockets for the relayed connection.
    while (tap.passages.stream().filter(passage -> passage.up.size() > 16_000).count() < 3) {
      Rig.send(caller, call.connection.get(), message);
      assertThat(callee.take()).isEqualTo(message);
    }

    assertThat(tap.passages).hasSize(8);
    assertThat(tap.capture()).doesNotContain("GRADWIRE", "my gradient");
    assertThat(call.connection.get().key()).isEqualTo(SECRET.key());

    Files.writeString(folder.resolve("relay"), "");
    assertThat(call.ending.get()).isEqualTo(Ending.BROKEN);
  }

  @Test
  void theRelayThatAnswersFirstIsTakenAndTheOtherWhenThatOneDies() throws Exception {
    Tap slow = rig.tap(rig.open(SECRET).relay(ANY_PORT));
    Tap fast = rig.tap(rig.open(SECRET).relay(ANY_PORT));
    worker(SECRET, 0, NAME, slow.address(), fast.address());
    Transport caller = worker(SECRET, 0, 1, slow.address(), fast.address());
    slow.arrivals.acquire(2);
    slow.passages.forEach(line -> line.setHeld(true));

    Inbox first = callUntil(caller, SECRET.key(), goesThrough(fast.address()));
    slow.passages.forEach(line -> line.setHeld(false));
    fast.close();

    assertThat(first.ending.get()).isEqualTo(Ending.BROKEN);
    Inbox second = callUntil(caller, SECRET.key(), goesThrough(slow.address()));
    Rig.send(caller, second.connection.get(), new byte[] {7});
    assertThat(callee.take()).containsExactly(7);
  }

  @Test
  void aTicketIsGoodOnlyOnce() throws Exception {
    InetSocketAddress relay = rig.open(SECRET).relay(ANY_PORT);
    Tap tap = rig.tap(relay);
    worker(SECRET, 0, NAME, relay);
    Transport caller = worker(SECRET, 0, 1, tap.address());
    Inbox call = callUntil(caller, SECRET.key(), goesThrough(tap.address()));

    try (Socket thief = new Socket(relay.getAddress(), relay.getPort())) {
      thief.getOutputStream().write(Arrays.copyOf(tap.passages.get(1).up.toByteArray(), 17));
      assertThat(thief.getInputStream().readAllBytes()).isEmpty();
    }
    Rig.send(caller, call.connection.get(), new byte[] {7});
    assertThat(callee.take()).containsExactly(7);
  }

  @Test
  void aNameUnderOneKeyTakesNoCallsForAnother() throws Exception {
    InetSocketAddress relay = rig.open(SECRET).relay(ANY_PORT);
    worker(SECRET, 0, NAME, relay);
    Transport caller = worker(SECRET, 0, 1, relay);
    callUntil(caller, SECRET.key(), goesThrough(relay));

    Inbox call = new Inbox();
    caller.dialThroughRelay(Identity.generate().fingerprint(), NAME, new byte[0], call);

    assertThat(call.closed.get()).contains("does not know it");
    assertThat(call.ending.get()).isEqualTo(Ending.REFUSED);
  }

  @Test
  void aStrangerIsToldWhyTheRelayIsOfNoUse() {
    InetSocketAddress relay = rig.open(SECRET).relay(ANY_PORT);
    Transport stranger = worker(Rig.secret("some other words, and enough of them"), 0, 1, relay);

    Inbox call = callUntil(stranger, SECRET.key(), failsWith("has another secret"));

    assertThat(call.ending.join()).isEqualTo(Ending.UNREACHABLE);
  }
}
