package io.gradwire.internal.mesh;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import java.net.InetSocketAddress;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import org.junit.jupiter.api.Test;

/** The two ends of a link, on a fake clock and a fake network. */
class ReliableLinkTest {
  private static final long TICK_NS = 25_000_000;
  private static final long TIMEOUT_NS = 30_000_000_000L;

  private final Queue<Runnable> events = new ArrayDeque<>();
  private final List<FakeConnection> fakeConnections = new ArrayList<>();
  private final List<LinkEnd> ends = List.of(new LinkEnd(0), new LinkEnd(1));
  private long nowNs;
  private boolean relayUp = true;

  private final class FakeConnection implements Connection {
    final String key;
    final String relay;
    FakeConnection remote;
    Listener listener;
    boolean ended;

    FakeConnection(String key, String relay) {
      this.key = key;
      this.relay = relay;
      fakeConnections.add(this);
    }

    @Override
    public void send(ByteBuf message) {
      events.add(() -> remote.listener.received(new InboundMessage(message, () -> {})));
    }

    @Override
    public void abort() {
      if (!ended) {
        ended = true;
        events.add(() -> listener.closed(CloseReason.BROKEN, "broke"));
        remote.abort();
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

  private final class LinkEnd implements ProtocolEnvironment, ReliableLink.Receiver {
    final int rank;
    final LinkMesh mesh;
    final ReliableLink link;
    String key;
    boolean walled;

    LinkEnd(int rank) {
      this.rank = rank;
      key = "key" + rank;
      mesh = new LinkMesh(rank, this, TIMEOUT_NS);
      link = mesh.addLink(memberInfo(rank), memberInfo(1 - rank), this);
    }

    private void connect(boolean reaches, String relay, byte[] words, Connection.Listener caller) {
      events.add(
          () -> {
            if (!reaches) {
              caller.closed(CloseReason.REFUSED, "cannot be reached");
              return;
            }
            FakeConnection near = new FakeConnection(ends.get(1 - rank).key, relay);
            near.remote = new FakeConnection(key, relay);
            near.remote.remote = near;
            near.listener = caller;
            caller.opened(near);
            near.remote.listener = ends.get(1 - rank).mesh.accepted(near.remote, words);
          });
    }

    @Override
    public void dial(
        HostPort address, ExpectedPeer expectedPeer, byte[] words, Connection.Listener caller) {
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
    public void onMessage(InboundMessage message) {}

    @Override
    public void onStateChange() {}
  }

  private static MemberInfo memberInfo(int rank) {
    return new MemberInfo(rank, rank, new HostPort("host", 1), "", "key" + rank);
  }

  /** Advances the clock, and returns the relay of each end, or null for an end that is down. */
  private List<String> advanceTime(int seconds, boolean absent, boolean coordinatorDown) {
    for (long endNs = nowNs + seconds * 1_000_000_000L; nowNs < endNs; nowNs += TICK_NS) {
      ends.forEach(end -> end.link.tick(absent, coordinatorDown));
      while (!events.isEmpty()) {
        events.remove().run();
      }
    }
    return ends.stream().map(end -> end.link.relay()).toList();
  }

  @Test
  void aRelayedLinkGoesDirectOnceEitherSideCanBeDialled() {
    for (LinkEnd opening : ends) {
      ends.forEach(end -> end.walled = true);
      List.copyOf(fakeConnections).forEach(FakeConnection::abort);
      assertThat(advanceTime(100, false, false)).containsOnly("relay");

      opening.walled = false;

      assertThat(advanceTime(61, false, false)).containsOnly("");
    }
  }

  @Test
  void aRefusalFromANatIsNoSignOfDeathWhileTheRelayAndTheCoordinatorRestart() {
    ends.forEach(end -> end.walled = true);
    advanceTime(2, false, false);
    relayUp = false;
    fakeConnections.forEach(FakeConnection::abort);
    assertThat(advanceTime(20, false, true)).containsOnlyNulls();

    relayUp = true;

    assertThat(advanceTime(1, false, true)).containsOnly("relay");
  }

  @Test
  void aRelayedPeerThatTheCoordinatorHasLostTooIsGivenUpLongBeforeTheTimeout() {
    ends.forEach(end -> end.walled = true);
    advanceTime(2, false, false);
    relayUp = false;
    fakeConnections.forEach(FakeConnection::abort);

    advanceTime(4, true, false);

    assertThat(ends).allMatch(end -> "broke".equals(end.link.lossReason()));
  }

  @Test
  void aMemberThatDialsInAnothersNameIsIgnored() {
    ends.get(1).key = "key2";
    ends.get(1).walled = true;
    relayUp = false;

    assertThat(advanceTime(5, false, false)).containsOnlyNulls();
    assertThat(fakeConnections).isNotEmpty();
  }
}
