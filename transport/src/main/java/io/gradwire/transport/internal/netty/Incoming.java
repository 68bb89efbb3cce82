package io.gradwire.transport.internal.netty;

import static java.util.Objects.requireNonNull;

import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.relay.Way;
import io.gradwire.transport.internal.trust.Credential;
import io.gradwire.transport.internal.trust.Role;
import io.gradwire.transport.internal.trust.Trust;
import io.netty.buffer.ByteBuf;
import io.netty.channel.ChannelHandlerContext;
import java.io.IOException;
import java.net.ProtocolException;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.function.Consumer;

/** The accepting side of a handshake. It replies to a peer that it rejects, so that the peer can report the cause too, and then waits for that peer to disconnect. */
final class Incoming extends Opening {
  private static final Duration LONGEST_HANDSHAKE = Duration.ofSeconds(10);

  /** Long enough for the allow-list to be reloaded, in case the key has just been added. */
  private static final long SECOND_LOOK_MS = 2 * NettyTransport.REFRESH.toMillis();

  private enum Stage {
    MUTE,
    TICKET,
    TLS,
    UNKNOWN_KEY,
    ADMITTED,
    TURNED_AWAY
  }

  private final Transport.Acceptor acceptor;
  private final Trust trust;
  private Stage stage = Stage.MUTE;
  private long unknownSinceMs;

  Incoming(NettyTransport transport, Wire wire, Transport.Acceptor acceptor) {
    super(
        transport,
        wire,
        Collections.min(List.of(LONGEST_HANDSHAKE, transport.settings().peerTimeout())));
    this.acceptor = acceptor;
    trust = transport.settings().trust();
  }

  boolean isMute() {
    return stage == Stage.MUTE;
  }

  @Override
  public void channelRead(ChannelHandlerContext context, Object message) {
    if (stage == Stage.MUTE && wire.firstByte() == Tls.HANDSHAKE && trust.identity() != null) {
      stage = Stage.TLS;
      startTls(false);
      context.pipeline().context(wire).fireChannelRead(message);
      return;
    }
    super.channelRead(context, message);
    if (stage == Stage.MUTE && !held.isEmpty()) {
      beginInTheClear();
    }
    if (stage == Stage.TICKET) {
      redeem();
    }
  }

  private void beginInTheClear() {
    if (wire.firstByte() == Way.TICKET_MARK && acceptor.role() == Role.RELAY) {
      stage = Stage.TICKET;
    } else if (wire.firstByte() == Tls.HANDSHAKE) {
      refuse("has a secret or key, and this worker none; set the same GRADWIRE_SECRET everywhere");
    } else {
      // If TLS is required, only the preamble is read, so that garbage gets no reply.
      stage = trust.identity() == null ? Stage.ADMITTED : Stage.TLS;
      setReading(true);
    }
  }

  private void redeem() {
    if (held.stream().mapToInt(ByteBuf::readableBytes).sum() >= Way.TICKET_BYTES) {
      byte[] ticket = new byte[Way.TICKET_BYTES];
      int at = 0;
      for (ByteBuf bytes : held) {
        int count = Math.min(ticket.length - at, bytes.readableBytes());
        bytes.readBytes(ticket, at, count);
        at += count;
      }
      Splice.End end = transport.splices().redeem(ticket, wire);
      if (end == null) {
        fail(Ending.DROPPED, Deframer.FOREIGN);
      } else {
        handOver(end, end::start);
      }
    }
  }

  @Override
  void identified() {
    stage = Stage.UNKNOWN_KEY;
    unknownSinceMs = waitedMs();
    considerKey();
  }

  @Override
  void tick(long tickMs) {
    if (stage == Stage.UNKNOWN_KEY) {
      considerKey();
    }
    super.tick(tickMs);
  }

  /** A worker may learn a peer's key only after that peer has dialled, so it keeps waiting for an unknown key that could still be announced. */
  private void considerKey() {
    Credential peer = wire.peer();
    boolean mayCome =
        acceptor.role() == Role.WORKER
            ? !peer.shared() || trust.allowed() != null
            : trust.allowed() != null && waitedMs() - unknownSinceMs <= SECOND_LOOK_MS;
    if (isWelcome()) {
      stage = Stage.ADMITTED;
      setReading(true);
    } else if (!mayCome) {
      refuse(trust.objection(peer, Role.WORKER));
    }
  }

  private boolean isWelcome() {
    String key = wire.peer().key();
    return acceptor.role() == Role.WORKER
        ? key.equals(trust.key()) || acceptor.expects(key)
        : trust.allows(key, Role.WORKER);
  }

  @Override
  public void version(int version) {
    if (stage != Stage.ADMITTED) {
      refuse("has no secret or key; set the same GRADWIRE_SECRET everywhere");
    } else if (version != Hello.VERSION) {
      turnAway(hello(false, 0), Hello.otherVersion(version));
    }
  }

  @Override
  void opened(FrameType type, ByteBuf body) throws IOException {
    if (type == FrameType.STRIPE) {
      widen(body.readLongLE());
      return;
    }
    Hello theirs = Hello.read(body);
    String job = transport.settings().job();
    if (!theirs.job().equals(job)
        && !job.isEmpty()
        && acceptor.role() != Role.RELAY
        && !(theirs.job().isEmpty() && acceptor.isOpenToAll(theirs.greeting()))) {
      turnAway(hello(false, 0), theirs.otherJob(job));
      return;
    }
    TransportSettings settings = transport.settings();
    boolean roomy = transport.connectionCount() < acceptor.roomyConnections();
    Hello own = Hello.of(settings, roomy, transport.newToken(), new byte[0]);
    say(own.write(transport.allocate(Hello.MAX_BYTES)));
    ChannelConnection connection =
        new ChannelConnection(
            transport,
            wire,
            own,
            theirs,
            null,
            () -> acceptor.role() == Role.WORKER || trust.allows(wire.peer().key(), Role.WORKER));
    handOver(
        connection, () -> connection.start(() -> acceptor.accepted(connection, theirs.greeting())));
  }

  private void widen(long token) throws ProtocolException {
    ChannelConnection connection = transport.connectionOf(token);
    Stripe stripe = connection == null ? null : connection.stripes().accept(wire);
    if (stripe == null) {
      // The stripe's connection has probably just ended.
      stage = Stage.TURNED_AWAY;
      throw new ProtocolException("asked to add a stripe to a connection that cannot take it");
    }
    say(Stripe.greeting(transport, token));
    handOver(stripe, () -> requireNonNull(connection).stripes().add(stripe));
  }

  private ByteBuf hello(boolean roomy, long token) {
    return Hello.of(transport.settings(), roomy, token, new byte[0])
        .write(transport.allocate(Hello.MAX_BYTES));
  }

  /** Rejects the peer with a reply that reveals nothing about this job. */
  private void refuse(String reason) {
    turnAway(Hello.begin(transport.allocate(Hello.MAX_BYTES), FrameType.REFUSAL, 0), reason);
  }

  private void turnAway(ByteBuf answer, String reason) {
    boolean admitted = stage == Stage.ADMITTED;
    stage = Stage.TURNED_AWAY;
    setReading(false);
    say(answer);
    report(reason, admitted ? acceptor::refused : acceptor::barred);
  }

  private void report(String reason, Consumer<String> to) {
    if (transport.porch().refusals.mayLog()) {
      to.accept("a worker at " + Addresses.format(wire.remote) + " " + reason);
    }
  }

  @Override
  void failed(Ending ending, String reason) {
    if (stage == Stage.UNKNOWN_KEY) {
      report(
          acceptor.role() == Role.WORKER
              ? "has the key " + wire.peer().key() + ", which the coordinator has not announced"
              : trust.objection(wire.peer(), Role.WORKER),
          acceptor::barred);
    } else if (stage != Stage.TURNED_AWAY
        && stage != Stage.MUTE
        && (ending == Ending.DROPPED || ending == Ending.INCOMPATIBLE)) {
      transport.porch().dropped(wire, reason);
    }
  }
}
