package io.gradwire.internal.mesh;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.netty.buffer.ByteBuf;
import java.util.ArrayDeque;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/**
 * A link between two incarnations that delivers each message once and in order, across any number
 * of broken connections.
 *
 * <p>The lower rank decides which connection the link uses: any that the higher rank dials, or one
 * that it dialled itself (a reverse dial) once the higher rank has sent READY on it. It then sends
 * RESUME with the number of messages that it has received, the other end replies likewise, and both
 * resend the rest. Every message carries the low 16 bits of that count in its third and fourth
 * bytes, so steady traffic needs no separate acknowledgements.
 *
 * <pre>
 * | kind | 0 | count u16 | u64 |      32 ACK    34 PING, time    35 PONG, time    36 REDIAL, 1 or 0    37 READY
 * | 33 RESUME | 0 | count u16 | whole count u64 | serial of the decision u64 |
 * </pre>
 */
public final class ReliableLink {
  /**
   * Kinds from this one up are the link's control messages, which are neither counted nor resent.
   */
  public static final int ACK = 32;

  private static final int RESUME = 33;
  private static final int PING = 34;
  private static final int PONG = 35;
  private static final int REDIAL = 36;
  private static final int READY = 37;
  private static final int COUNT_OFFSET = 2;
  private static final int HEADER_BYTES = 4;
  private static final int ACK_AFTER_MESSAGES = 64;
  private static final int ACK_AFTER_BYTES = 1 << 20;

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
  private final RetransmitBuffer retransmitBuffer = new RetransmitBuffer();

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
  private long receivedCount;
  private int messagesSinceAck;
  private int bytesSinceAck;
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
  public boolean isWritable() {
    return open != null && open.isWritable();
  }

  /**
   * Takes ownership of a message, whose header must leave space for the count. It may be buffered
   * until {@link #flush}.
   */
  public void send(ByteBuf message) {
    if (lossReason != null) {
      message.release();
      return;
    }
    retransmitBuffer.add(message);
    if (open != null) {
      transmit(open, message.retainedDuplicate());
    }
  }

  public void flush() {
    if (open != null) {
      open.flush();
    }
  }

  private void transmit(Connection connection, ByteBuf message) {
    messagesSinceAck = 0;
    bytesSinceAck = 0;
    environment.beforeSend(message.readableBytes());
    connection.send(message.setShortLE(COUNT_OFFSET, (int) receivedCount));
  }

  private void sendControl(Connection connection, int kind, long value) {
    ByteBuf out =
        environment.allocate(HEADER_BYTES + 2 * Long.BYTES).writeIntLE(kind).writeLongLE(value);
    transmit(connection, kind == RESUME ? out.writeLongLE(decisionCount) : out);
    connection.flush();
  }

  public void ping() {
    if (open != null) {
      sendControl(open, PING, environment.nowNs());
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
      sendControl(connection, READY, 0);
    } else {
      decisionCount++;
      adopt(accepted);
    }
  }

  /**
   * Switches to a new connection. From now on only that one is read, so the count in our RESUME
   * stays correct.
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
    sendControl(connection, RESUME, receivedCount);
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
    int size = bytes.readableBytes();
    int kind = size < HEADER_BYTES ? ACK : bytes.getUnsignedByte(bytes.readerIndex());
    try {
      if (kind < ACK && from == current && open != null) {
        retransmitBuffer.acknowledgeLowBits(
            bytes.getUnsignedShortLE(bytes.readerIndex() + COUNT_OFFSET));
        receivedCount++;
        bytesSinceAck += size;
        if (++messagesSinceAck >= ACK_AFTER_MESSAGES || bytesSinceAck >= ACK_AFTER_BYTES) {
          sendControl(open, ACK, 0);
        }
      } else {
        handleControl(from, kind, new WireReader(bytes));
      }
    } catch (MalformedMessageException e) {
      giveUp(Addresses.reason(e));
    }
    if (kind < ACK && lossReason == null) {
      receiver.onMessage(message);
    } else {
      message.close();
    }
  }

  private void handleControl(LinkConnection from, int kind, WireReader in) {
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
      resume(from, value, in.readLong());
    } else if (from != current || open == null || kind < ACK || kind == RESUME || kind > REDIAL) {
      throw new MalformedMessageException("sent a message out of turn");
    } else {
      retransmitBuffer.acknowledgeLowBits(count);
      if (kind == PING) {
        sendControl(open, PONG, value);
      } else if (kind == PONG) {
        roundTripNs = Math.max(1, environment.nowNs() - value);
      } else if (kind == REDIAL) {
        redialRequested = value != 0;
      }
    }
  }

  private void resume(LinkConnection from, long count, long decision) {
    if (isHigherRank && decision <= decisionCount) {
      decline(from);
      return;
    }
    if (isHigherRank) {
      decisionCount = decision;
      adopt(from);
    }
    retransmitBuffer.acknowledge(count);
    Connection connection = requireNonNull(from.connection);
    open = connection;
    redialRequested = false;
    dialPolicy.onResumed();
    // Invariant: a new connection resends what the old one lost.
    retransmitBuffer.forEach(message -> transmit(connection, message.retainedDuplicate()));
    connection.flush();
    receiver.onStateChange();
  }

  /** A path can fail silently, as when a NAT forgets it, so silence triggers a new connection. */
  void onStalled(LinkConnection from, boolean nowSilent) {
    if (from != current && nowSilent) {
      decline(from);
    } else if (from == current && open != null) {
      silent = nowSilent;
      // The other direction may still work, and the peer may be the only end that can dial.
      sendControl(open, REDIAL, silent ? 1 : 0);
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
    retransmitBuffer.discard();
  }
}
