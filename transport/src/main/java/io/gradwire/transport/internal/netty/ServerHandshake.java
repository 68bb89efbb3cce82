package io.gradwire.transport.internal.netty;

import static java.util.Objects.requireNonNull;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.relay.SocketRoute;
import io.gradwire.transport.internal.trust.PeerCredential;
import io.gradwire.transport.internal.trust.PeerRole;
import io.gradwire.transport.internal.trust.TrustConfig;
import io.netty.buffer.ByteBuf;
import io.netty.channel.ChannelHandlerContext;
import java.io.IOException;
import java.net.ProtocolException;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.function.Consumer;

/**
 * The accepting side of a handshake. It replies to a peer that it rejects, so that the peer can
 * report the cause too, and then waits for that peer to disconnect.
 */
final class ServerHandshake extends HandshakeHandler {
  private static final Duration MAX_HANDSHAKE_TIME = Duration.ofSeconds(10);

  /** Long enough for the allow-list to be reloaded, in case the key has just been added. */
  private static final long ALLOW_LIST_GRACE_MS = 2 * NettyTransport.ALLOW_LIST_REFRESH.toMillis();

  private enum Stage {
    AWAITING_FIRST_BYTE,
    TICKET,
    TLS,
    UNKNOWN_KEY,
    ADMITTED,
    REJECTED
  }

  private final Transport.Acceptor acceptor;
  private final TrustConfig trust;
  private Stage stage = Stage.AWAITING_FIRST_BYTE;
  private long unknownSinceMs;

  ServerHandshake(TransportContext transport, MeteredSocket socket, Transport.Acceptor acceptor) {
    super(
        transport,
        socket,
        Collections.min(List.of(MAX_HANDSHAKE_TIME, transport.settings.peerTimeout())));
    this.acceptor = acceptor;
    trust = transport.settings.trust();
  }

  boolean isAwaitingFirstByte() {
    return stage == Stage.AWAITING_FIRST_BYTE;
  }

  @Override
  public void channelRead(ChannelHandlerContext context, Object message) {
    if (stage == Stage.AWAITING_FIRST_BYTE
        && socket.firstByte() == TlsContext.HANDSHAKE
        && trust.identity() != null) {
      stage = Stage.TLS;
      startTls(false);
      context.pipeline().context(socket).fireChannelRead(message);
      return;
    }
    super.channelRead(context, message);
    if (stage == Stage.AWAITING_FIRST_BYTE && !buffered.isEmpty()) {
      beginPlaintext();
    }
    if (stage == Stage.TICKET) {
      redeemTicket();
    }
  }

  private void beginPlaintext() {
    if (socket.firstByte() == SocketRoute.TICKET_MARK && acceptor.role() == PeerRole.RELAY) {
      stage = Stage.TICKET;
    } else if (socket.firstByte() == TlsContext.HANDSHAKE) {
      refuse(
          "has a secret or key, and "
              + acceptor.role().selfName()
              + " none; set the same GRADWIRE_SECRET everywhere");
    } else {
      // If TLS is required, only the preamble is read, so that garbage gets no reply.
      stage = trust.identity() == null ? Stage.ADMITTED : Stage.TLS;
      setReading(true);
    }
  }

  private void redeemTicket() {
    if (buffered.stream().mapToInt(ByteBuf::readableBytes).sum() >= SocketRoute.TICKET_BYTES) {
      byte[] ticket = new byte[SocketRoute.TICKET_BYTES];
      int offset = 0;
      for (ByteBuf bytes : buffered) {
        int count = Math.min(ticket.length - offset, bytes.readableBytes());
        bytes.readBytes(ticket, offset, count);
        offset += count;
      }
      RelayPipe.End end = transport.relayPipes.redeem(ticket, socket);
      if (end == null) {
        fail(CloseReason.DROPPED, SocketFrameDecoder.WRONG_PROTOCOL);
      } else {
        replaceWith(end, end::start);
      }
    }
  }

  @Override
  void onAuthenticated() {
    stage = Stage.UNKNOWN_KEY;
    unknownSinceMs = waitedMs();
    checkKey();
  }

  @Override
  void tick(long tickMs) {
    if (stage == Stage.UNKNOWN_KEY) {
      checkKey();
    }
    super.tick(tickMs);
  }

  /**
   * A worker may learn a peer's key only after that peer has dialled, so it keeps waiting for an
   * unknown key that could still be announced.
   */
  private void checkKey() {
    PeerCredential peer = socket.peer();
    boolean mayBeAllowedLater =
        acceptor.role() == PeerRole.WORKER
            ? !peer.fromSecret() || trust.allowList() != null
            : trust.allowList() != null && waitedMs() - unknownSinceMs <= ALLOW_LIST_GRACE_MS;
    if (isKeyAllowed()) {
      stage = Stage.ADMITTED;
      setReading(true);
    } else if (!mayBeAllowedLater) {
      refuse(trust.describeRejection(peer, PeerRole.WORKER));
    }
  }

  private boolean isKeyAllowed() {
    String key = socket.peer().key();
    return acceptor.role() == PeerRole.WORKER
        ? key.equals(trust.key()) || acceptor.isKnownKey(key)
        : trust.allows(key, PeerRole.WORKER);
  }

  @Override
  public void onVersion(int version) {
    if (stage != Stage.ADMITTED) {
      refuse("has no secret or key; set the same GRADWIRE_SECRET everywhere");
    } else if (version != Hello.VERSION) {
      reject(minimalHello(), Hello.describeVersionMismatch(version, acceptor.role()));
    }
  }

  @Override
  void onFirstFrame(SocketFrameType type, ByteBuf body) throws IOException {
    if (type == SocketFrameType.STRIPE) {
      acceptStripe(body.readLongLE());
      return;
    }
    Hello peerHello = Hello.read(body);
    String job = transport.settings.job();
    if (!peerHello.job().equals(job)
        && !job.isEmpty()
        && acceptor.role() != PeerRole.RELAY
        && !(peerHello.job().isEmpty() && acceptor.allowsWithoutJob(peerHello.payload()))) {
      reject(minimalHello(), peerHello.describeJobMismatch(job, acceptor.role()));
      return;
    }

    boolean fullWindow = transport.connectionsByToken.size() < acceptor.maxFullWindowConnections();
    Hello localHello = transport.newHello(fullWindow, new byte[0]);
    send(localHello.write(transport.allocate(Hello.MAX_BYTES)));
    becomeConnection(
        localHello,
        peerHello,
        null,
        acceptor.role() == PeerRole.WORKER ? null : PeerRole.WORKER,
        connection -> acceptor.accepted(connection, peerHello.payload()));
  }

  private void acceptStripe(long token) throws ProtocolException {
    ChannelConnection connection = transport.connectionsByToken.get(token);
    SocketReader stripe = connection == null ? null : connection.stripeSet.accept(socket);
    if (stripe == null) {
      // The stripe's connection has probably just ended.
      stage = Stage.REJECTED;
      throw new ProtocolException("asked to add a stripe to a connection that cannot take it");
    }
    send(StripeSet.firstFrame(transport, token));
    replaceWith(stripe, () -> requireNonNull(connection).stripeSet.add(stripe));
  }

  private ByteBuf minimalHello() {
    return Hello.of(transport.settings, false, 0, new byte[0])
        .write(transport.allocate(Hello.MAX_BYTES));
  }

  /** Rejects the peer with a reply that reveals nothing about this job. */
  private void refuse(String reason) {
    reject(
        Hello.writePreamble(transport.allocate(Hello.MAX_BYTES), SocketFrameType.REFUSAL, 0),
        reason);
  }

  private void reject(ByteBuf reply, String reason) {
    boolean admitted = stage == Stage.ADMITTED;
    stage = Stage.REJECTED;
    setReading(false);
    send(reply);
    report(reason, admitted ? acceptor::refused : acceptor::unauthorized);
  }

  private void report(String reason, Consumer<String> callback) {
    if (transport.handshakeLimiter.refusalLog.mayLog()) {
      callback.accept("a worker at " + ErrorText.address(socket.remote) + " " + reason);
    }
  }

  @Override
  void onFailure(CloseReason closeReason, String reason) {
    if (stage == Stage.UNKNOWN_KEY) {
      report(
          acceptor.role() == PeerRole.WORKER
              ? "has the key " + socket.peer().key() + ", which the coordinator has not announced"
              : trust.describeRejection(socket.peer(), PeerRole.WORKER),
          acceptor::unauthorized);
    } else if (stage != Stage.REJECTED
        && stage != Stage.AWAITING_FIRST_BYTE
        && (closeReason == CloseReason.DROPPED || closeReason == CloseReason.INCOMPATIBLE)) {
      transport.handshakeLimiter.logDropped(socket, reason);
    }
  }
}
