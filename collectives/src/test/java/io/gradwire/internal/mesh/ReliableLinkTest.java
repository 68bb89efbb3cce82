package io.gradwire.internal.mesh;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.StreamId;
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

  /** Rank 1's messages on this stream arrive only when the test adds them to the events. */
  private StreamId slowStream;

  private final Queue<Runnable> delayedEvents = new ArrayDeque<>();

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
    public void send(StreamId stream, ByteBuf message) {
      InboundMessage copy = new InboundMessage(stream, Unpooled.copiedBuffer(message), () -> {});
      message.release();
      Runnable delivery =
          () -> {
            if (!ended) {
              remote.listener.received(copy);
            }
          };
      (stream == slowStream && key.equals("key0") ? delayedEvents : events).add(delivery);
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
    public boolean isWritable(StreamId stream) {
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
    final List<InboundMessage> received = new ArrayList<>();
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
    public void onMessage(InboundMessage message) {
      received.add(message);
    }

    void send(StreamId stream, int... numbers) {
      for (int number : numbers) {
        link.send(stream, Unpooled.buffer().writeIntLE(1).writeIntLE(number));
      }
    }

    List<Integer> receivedNumbers() {
      return received.stream().map(message -> message.bytes().getIntLE(4)).toList();
    }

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

  private void breakConnections() {
    List.copyOf(fakeConnections).forEach(FakeConnection::abort);
  }

  @Test
  void eachStreamResumesWhereItsOwnMessagesWereLost() {
    advanceTime(1, false, false);
    ends.get(1).send(StreamId.SENDS, 1);
    slowStream = StreamId.SENDS;
    ends.get(1).send(StreamId.SENDS, 2, 3);
    ends.get(1).send(StreamId.MAIN, 4, 5);
    advanceTime(1, false, false);
    assertThat(ends.get(0).receivedNumbers()).containsExactly(1, 4, 5);

    slowStream = null;
    breakConnections();
    advanceTime(1, false, false);

    assertThat(ends.get(0).receivedNumbers()).containsExactly(1, 4, 5, 2, 3);
  }

  @Test
  void aResentMessageMayOvertakeTheMessageThatResumesTheLink() {
    ends.get(1).send(StreamId.STATE, 1);
    slowStream = StreamId.MAIN;
    advanceTime(1, false, false);
    assertThat(ends.get(0).receivedNumbers()).containsExactly(1);

    slowStream = null;
    events.addAll(delayedEvents);

    assertThat(advanceTime(1, false, false)).containsOnly("");
    assertThat(ends.get(0).receivedNumbers()).containsExactly(1);
  }

  @Test
  void aRedialGivesNoNewWindowToAStreamWhoseMessagesAreStillHeld() {
    ends.get(1).send(StreamId.SENDS, 1, 2);
    advanceTime(1, false, false);
    breakConnections();
    advanceTime(1, false, false);
    ends.get(0).received.get(0).close();
    advanceTime(1, false, false);
    assertThat(StreamId.ALL.stream().filter(ends.get(1).link::isWritable))
        .containsExactly(StreamId.MAIN, StreamId.STATE);

    ends.get(0).received.get(1).close();
    advanceTime(1, false, false);

    assertThat(ends.get(1).link.isWritable(StreamId.SENDS)).isTrue();
  }

  @Test
  void aRelayedLinkGoesDirectOnceEitherSideCanBeDialled() {
    for (LinkEnd opening : ends) {
      ends.forEach(end -> end.walled = true);
      breakConnections();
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

  @Test
  void aPeerThatRefusesTheFirstDialGetsASecondToReturnToTheCoordinator() {
    ends.forEach(end -> end.walled = true);
    relayUp = false;

    advanceTime(1, true, false);
    assertThat(ends).allSatisfy(end -> assertThat(end.link.lossReason()).isNull());

    advanceTime(1, true, false);
    assertThat(ends).allSatisfy(end -> assertThat(end.link.lossReason()).isNotNull());
  }
}
