package io.gradwire.internal.mesh;

import static io.gradwire.internal.mesh.LinkSequencer.HEADER_BYTES;
import static io.gradwire.internal.mesh.LinkSequencer.PING;
import static io.gradwire.internal.mesh.LinkSequencer.PONG;
import static io.gradwire.internal.mesh.LinkSequencer.READY;
import static io.gradwire.internal.mesh.LinkSequencer.REDIAL;
import static io.gradwire.internal.mesh.LinkSequencer.RESUME;
import static io.gradwire.internal.mesh.LinkSequencer.UNPAUSE;
import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.StreamId;
import io.netty.buffer.ByteBuf;
import java.util.ArrayDeque;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/**
 * A link between two incarnations that delivers each message once, and in order within its {@link
 * StreamId stream}, across any number of broken connections.
 *
 * <p>The lower rank decides which connection the link uses: any that the higher rank dials, or one
 * that it dialled itself (a reverse dial) once the higher rank has sent READY on it. It then sends
 * RESUME with the number of messages that it has received on each stream, the other end replies
 * likewise, and both resend the rest. {@link LinkSequencer} describes the messages.
 */
public final class ReliableLink {
  /** Kinds from this one up are the link's control messages. */
  public static final int ACK = LinkSequencer.ACK;

  /**
   * Allows a direct and a relayed connection, plus their predecessors whose close has not arrived
   * yet.
   */
  private static final int MAX_REVERSE_DIALS = 4;

  /** Receives the link's messages and state changes. */
  public interface Receiver {
    /** Takes ownership of a message. */
    void onMessage(InboundMessage message);

    /** The link has come up, become unstable or been lost. */
    void onStateChange();
  }

  private final MemberInfo peer;
  private final ProtocolEnvironment environment;
  private final Receiver receiver;
  private final boolean isHigherRank;
  private final DialPolicy dialPolicy;
  private final LinkSequencer sequencer;

  /** The connections that the lower rank has dialled, and has not yet decided on. */
  private final Queue<LinkConnection> reverseDials = new ArrayDeque<>();

  /** The connection in use. */
  private @Nullable LinkConnection current;

  /** The current connection once both ends have resumed, and otherwise null. */
  private @Nullable Connection open;

  /**
   * Numbers the lower rank's choices of a connection, because their RESUME messages can overtake
   * each other.
   */
  private long decisionCount;

  private boolean silent;
  private boolean redialRequested;
  private String downReason = "";
  private @Nullable String lossReason;
  private boolean closedByPeer;
  private long roundTripNs;

  @SuppressWarnings("NullAway") // The dial policy does not use this link during construction.
  ReliableLink(
      MemberInfo self,
      MemberInfo peer,
      ProtocolEnvironment environment,
      long timeoutNs,
      Receiver receiver) {
    this.peer = peer;
    this.environment = environment;
    this.receiver = receiver;
    sequencer = new LinkSequencer(environment);
    isHigherRank =
        self.rank() != peer.rank()
            ? self.rank() > peer.rank()
            : self.incarnation() > peer.incarnation();
    dialPolicy = new DialPolicy(this, self, peer, isHigherRank, environment, timeoutNs);
  }

  public boolean isUp() {
    return open != null && !silent;
  }

  public boolean hasNeverBeenUp() {
    return !dialPolicy.hasEverLinked();
  }

  /**
   * Returns why the link is permanently lost, as a phrase that follows the peer's name, or null if
   * it is not lost.
   */
  public @Nullable String lossReason() {
    return lossReason;
  }

  /** Returns why the link is not up. */
  public String downReason() {
    return lossReason != null
        ? lossReason
        : open != null ? "has gone silent" : hasNeverBeenUp() ? dialPolicy.failure() : downReason;
  }

  /** Returns the relay that the link uses: empty if it is direct, and null if it is not up. */
  public @Nullable String relay() {
    return isUp() ? requireNonNull(open).relay() : null;
  }

  /** Whether the peer closed the link gracefully. */
  public boolean isClosedByPeer() {
    return closedByPeer;
  }

  /** Returns the latest round-trip time, or 0. */
  public long roundTripNs() {
    return roundTripNs;
  }

  /** Whether data may be sent now. */
  public boolean isWritable(StreamId stream) {
    return open != null
        && !sequencer.streams.get(stream).isPausedByPeer()
        && open.isWritable(stream);
  }

  /**
   * Takes ownership of a message, whose header must leave space for the count. It may be buffered
   * until {@link #flush}.
   */
  public void send(StreamId stream, ByteBuf message) {
    if (lossReason != null) {
      message.release();
    } else {
      sequencer.send(open, stream, message);
    }
  }

  public void flush() {
    if (open != null) {
      open.flush();
    }
  }

  public void ping() {
    if (open != null) {
      sequencer.sendControl(open, PING, environment.nowNs());
    }
  }

  /**
   * Dials or gives up when due.
   *
   * @param absent whether the coordinator has lost the peer too. Together with a refused dial this
   *     means that the peer is dead; a refusal alone may come from a firewall or a restarting
   *     proxy.
   * @param coordinatorDown whether the coordinator is down, and so cannot confirm that
   */
  public void tick(boolean absent, boolean coordinatorDown) {
    if (lossReason != null) {
      return;
    }
    if (isUp() && !redialRequested) {
      dialPolicy.tickWhileUp();
    } else if (open == null && dialPolicy.shouldGiveUp(absent, coordinatorDown, roundTripNs)) {
      giveUp(downReason());
    } else {
      dialPolicy.tickWhileDown(absent || coordinatorDown);
    }
  }

  /** Handles an incoming connection that claims to come from the peer. */
  void accept(LinkConnection accepted, boolean reverseDial) {
    Connection connection = requireNonNull(accepted.connection);
    if (lossReason != null || reverseDial != isHigherRank || !connection.key().equals(peer.key())) {
      accepted.drop();
    } else if (reverseDial) {
      accepted.owner = this;
      reverseDials.add(accepted);
      if (reverseDials.size() > MAX_REVERSE_DIALS) {
        reverseDials.remove().drop();
      }
      sequencer.sendControl(connection, READY, 0);
    } else {
      decisionCount++;
      adopt(accepted);
    }
  }

  /**
   * Switches to a new connection. From now on only that one is read, so the counts in our RESUME
   * stay correct.
   */
  private void adopt(LinkConnection next) {
    Connection connection = requireNonNull(next.connection);
    reverseDials.remove(next);
    dialPolicy.onAdopted(next, !connection.relay().isEmpty());
    if (open != null) {
      onBroken("did not resume its connection");
    }
    if (current != null) {
      current.drop();
    }
    current = next;
    next.owner = this;
    sequencer.sendControl(connection, RESUME, decisionCount);
  }

  private void onBroken(String reason) {
    open = null;
    silent = false;
    downReason = reason;
    dialPolicy.onBroken();
    receiver.onStateChange();
  }

  void onOpened(LinkConnection from) {
    if (dialPolicy.direct.isCurrent(from)) {
      dialPolicy.direct.onOpened();
    }
  }

  /** Drops a connection that the link will not use. */
  private void decline(LinkConnection candidate) {
    candidate.drop();
    onClosed(candidate, CloseReason.DROPPED, "did not take the connection");
  }

  void onMessage(LinkConnection from, InboundMessage message) {
    ByteBuf bytes = message.bytes();
    StreamId stream = message.stream();
    int kind =
        bytes.readableBytes() < HEADER_BYTES ? ACK : bytes.getUnsignedByte(bytes.readerIndex());
    try {
      // The link may not be open yet, because other streams can overtake the peer's RESUME.
      if (kind < ACK && from == current) {
        sequencer.onReceived(requireNonNull(from.connection), stream, bytes);
      } else {
        handleControl(from, stream, kind, new WireReader(bytes));
      }
    } catch (MalformedMessageException e) {
      giveUp(ErrorText.reason(e));
    }
    if (kind < ACK && lossReason == null) {
      receiver.onMessage(message.whenClosed(() -> onConsumed(stream)));
    } else {
      message.close();
    }
  }

  private void onConsumed(StreamId stream) {
    if (sequencer.streams.get(stream).onConsumed() && current != null) {
      sequencer.sendControl(requireNonNull(current.connection), UNPAUSE, stream.code);
    }
  }

  private void handleControl(LinkConnection from, StreamId stream, int kind, WireReader in) {
    int count = in.readInt() >>> Short.SIZE;
    long value = in.readLong();
    if (kind == READY && !isHigherRank && from != current) {
      boolean better = dialPolicy.direct.isCurrent(from) && !"".equals(relay());
      if (isUp() && !redialRequested && !better) {
        decline(from);
      } else {
        decisionCount++;
        adopt(from);
      }
    } else if (kind == RESUME
        && (isHigherRank ? from != current : from == current && open == null)) {
      resume(from, value, in);
    } else if (from != current || open == null) {
      throw outOfTurn();
    } else {
      sequencer.streams.get(stream).acknowledgeLowBits(count);
      switch (kind) {
        case ACK -> {}
        case PING -> sequencer.sendControl(open, PONG, value);
        case PONG -> roundTripNs = Math.max(1, environment.nowNs() - value);
        case REDIAL -> redialRequested = value != 0;
        case UNPAUSE -> sequencer.onUnpaused(value);
        default -> throw outOfTurn();
      }
    }
  }

  private static MalformedMessageException outOfTurn() {
    return new MalformedMessageException("sent a message out of turn");
  }

  private void resume(LinkConnection from, long decision, WireReader in) {
    if (isHigherRank && decision <= decisionCount) {
      decline(from);
      return;
    }
    if (isHigherRank) {
      decisionCount = decision;
      adopt(from);
    }
    sequencer.resume(requireNonNull(from.connection), in);
    open = from.connection;
    redialRequested = false;
    dialPolicy.onResumed();
    receiver.onStateChange();
  }

  /** A path can fail silently, as when a NAT forgets it, so silence triggers a new connection. */
  void onStalled(LinkConnection from, boolean nowSilent) {
    if (from != current && nowSilent) {
      decline(from);
    } else if (from == current && open != null) {
      silent = nowSilent;
      // The other direction may still work, and the peer may be the only end that can dial.
      sequencer.sendControl(open, REDIAL, silent ? 1 : 0);
      receiver.onStateChange();
    }
  }

  void onClosed(LinkConnection from, CloseReason closeReason, String reason) {
    if (from != current) {
      if (!reverseDials.remove(from)) {
        dialPolicy.onDialFailed(from, closeReason, reason);
      }
      return;
    }
    current = null;
    closedByPeer = closeReason == CloseReason.GOODBYE;
    if (closeReason != CloseReason.BROKEN && (open != null || closeReason != CloseReason.SILENT)) {
      giveUp(reason);
    } else if (open != null) {
      onBroken(reason);
      tick(false, false);
    }
  }

  /** Gives up the link permanently. */
  public void giveUp(String reason) {
    if (lossReason == null) {
      if (current != null) {
        current.drop();
      }
      end(reason);
      receiver.onStateChange();
    }
  }

  /** Closes the link. If it is up, the close is graceful and follows the messages already sent. */
  public void close() {
    if (current != null && isUp()) {
      current.owner = null;
      requireNonNull(open).close();
    } else if (current != null) {
      current.drop();
    }
    end("is not needed any more");
  }

  private void end(String reason) {
    lossReason = lossReason == null ? reason : lossReason;
    current = null;
    open = null;
    dialPolicy.cancelDials();
    reverseDials.forEach(LinkConnection::drop);
    reverseDials.clear();
    sequencer.streams.all().forEach(LinkStreamState::discard);
  }
}
