package io.gradwire.internal.mesh;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.internal.membership.Applicant;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.wire.Network;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
import io.gradwire.transport.internal.trust.Party;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import java.net.InetSocketAddress;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import org.junit.jupiter.api.Test;

/** The two ends of a link, on a fake clock and a fake network. */
class TetherTest {
  private static final long TICK_NS = 25_000_000;
  private static final long TIMEOUT_NS = 30_000_000_000L;

  private final Queue<Runnable> events = new ArrayDeque<>();
  private final List<Socket> sockets = new ArrayList<>();
  private final List<End> ends = List.of(new End(0), new End(1));
  private long nowNs;
  private boolean relayUp = true;

  private final class Socket implements Connection {
    final String key;
    final String relay;
    Socket far;
    Listener listener;
    boolean over;

    Socket(String key, String relay) {
      this.key = key;
      this.relay = relay;
      sockets.add(this);
    }

    @Override
    public void send(ByteBuf message) {
      events.add(() -> far.listener.received(new Parcel(message, () -> {})));
    }

    @Override
    public void abort() {
      if (!over) {
        over = true;
        events.add(() -> listener.closed(Ending.BROKEN, "broke"));
        far.abort();
      }
    }

    @Override
    public boolean isWritable() {
      return true;
    }

    @Override
    public void flush() {}

    @Override
    public void close() {}

    @Override
    public InetSocketAddress remoteAddress() {
      return null;
    }

    @Override
    public String key() {
      return key;
    }

    @Override
    public String relay() {
      return relay;
    }
  }

  private final class End implements Network, Tether.Receiver {
    final int rank;
    final Mesh mesh;
    final Tether tether;
    String key;
    boolean walled;

    End(int rank) {
      this.rank = rank;
      key = "key" + rank;
      mesh = new Mesh(rank, this, TIMEOUT_NS);
      tether = mesh.link(applicant(rank), applicant(1 - rank), this);
    }

    private void connect(boolean reaches, String relay, byte[] words, Connection.Listener caller) {
      events.add(
          () -> {
            if (!reaches) {
              caller.closed(Ending.REFUSED, "cannot be reached");
              return;
            }
            Socket near = new Socket(ends.get(1 - rank).key, relay);
            near.far = new Socket(key, relay);
            near.far.far = near;
            near.listener = caller;
            caller.opened(near);
            near.far.listener = ends.get(1 - rank).mesh.accepted(near.far, words);
          });
    }

    @Override
    public void dial(Endpoint address, Party party, byte[] words, Connection.Listener caller) {
      connect(!ends.get(1 - rank).walled, "", words, caller);
    }

    @Override
    public boolean hasRelays() {
      return true;
    }

    @Override
    public void dialThroughRelay(String key, long peer, byte[] words, Connection.Listener caller) {
      connect(relayUp, "relay", words, caller);
    }

    @Override
    public ByteBuf allocate(int bytes) {
      return Unpooled.buffer(bytes);
    }

    @Override
    public long nowNs() {
      return nowNs;
    }

    @Override
    public long newIncarnation() {
      return rank;
    }

    @Override
    public long bytesSent() {
      return 0;
    }

    @Override
    public long bytesReceived() {
      return 0;
    }

    @Override
    public void received(Parcel parcel) {}

    @Override
    public void changed() {}
  }

  private static Applicant applicant(int rank) {
    return new Applicant(rank, rank, new Endpoint("host", 1), "", "key" + rank);
  }

  /** Advances the clock, and returns the relay of each end, or null for an end that is down. */
  private List<String> pass(int seconds, boolean absent, boolean unwitnessed) {
    for (long endNs = nowNs + seconds * 1_000_000_000L; nowNs < endNs; nowNs += TICK_NS) {
      ends.forEach(end -> end.tether.tick(absent, unwitnessed));
      while (!events.isEmpty()) {
        events.remove().run();
      }
    }
    return ends.stream().map(end -> end.tether.relay()).toList();
  }

  @Test
  void aRelayedLinkGoesDirectOnceEitherSideCanBeDialled() {
    for (End opening : ends) {
      ends.forEach(end -> end.walled = true);
      List.copyOf(sockets).forEach(Socket::abort);
      assertThat(pass(100, false, false)).containsOnly("relay");

      opening.walled = false;

      assertThat(pass(61, false, false)).containsOnly("");
    }
  }

  @Test
  void aRefusalFromANatIsNoSignOfDeathWhileTheRelayAndTheCoordinatorRestart() {
    ends.forEach(end -> end.walled = true);
    pass(2, false, false);
    relayUp = false;
    sockets.forEach(Socket::abort);
    assertThat(pass(20, false, true)).containsOnlyNulls();

    relayUp = true;

    assertThat(pass(1, false, true)).containsOnly("relay");
  }

  @Test
  void aRelayedPeerThatTheCoordinatorHasLostTooIsGivenUpLongBeforeTheTimeout() {
    ends.forEach(end -> end.walled = true);
    pass(2, false, false);
    relayUp = false;
    sockets.forEach(Socket::abort);

    pass(4, true, false);

    assertThat(ends).allMatch(end -> "broke".equals(end.tether.loss()));
  }

  @Test
  void aMemberThatDialsInAnothersNameIsNotHeard() {
    ends.get(1).key = "key2";
    ends.get(1).walled = true;
    relayUp = false;

    assertThat(pass(5, false, false)).containsOnlyNulls();
    assertThat(sockets).isNotEmpty();
  }
}
