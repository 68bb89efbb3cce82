package io.gradwire.internal.mesh;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Applicant;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.internal.wire.Network;
import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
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
public final class Tether {
  /** Kinds from this one up are the link's control messages, which are neither counted nor resent. */
  public static final int ACK = 32;

  private static final int RESUME = 33;
  private static final int PING = 34;
  private static final int PONG = 35;
  private static final int REDIAL = 36;
  private static final int READY = 37;
  private static final int COUNT_AT = 2;
  private static final int HEADER_BYTES = 4;
  private static final int ACK_AFTER_MESSAGES = 64;
  private static final int ACK_AFTER_BYTES = 1 << 20;

  /** Allows a direct and a relayed connection, plus their predecessors whose close has not arrived yet. */
  private static final int MAX_OFFERS = 4;

  /** Receives the link's messages and state changes. */
  public interface Receiver {
    /** Takes ownership of a message. */
    void received(Parcel parcel);

    /** The link has come up, become unstable or been lost. */
    void changed();
  }

  private final Applicant peer;
  private final Network network;
  private final Receiver receiver;
  private final boolean higher;
  private final Approach approach;
  private final Backlog backlog = new Backlog();

  /** The connections that the lower rank has dialled, and has not yet decided on. */
  private final Queue<Line> offers = new ArrayDeque<>();

  /** The connection in use. */
  private @Nullable Line line;

  /** The current connection once both ends have resumed, and otherwise null. */
  private @Nullable Connection open;

  /** Numbers the lower rank's choices of a connection, because their RESUME messages can overtake each other. */
  private long serial;

  private boolean silent;
  private boolean redialAsked;
  private String cause = "";
  private @Nullable String loss;
  private boolean goodbye;
  private long received;
  private int messagesSinceAck;
  private int bytesSinceAck;
  private long roundTripNs;

  @SuppressWarnings("NullAway") // The dial policy does not use this link during construction.
  Tether(Applicant self, Applicant peer, Network network, long timeoutNs, Receiver receiver) {
    this.peer = peer;
    this.network = network;
    this.receiver = receiver;
    higher =
        self.rank() != peer.rank()
            ? self.rank() > peer.rank()
            : self.incarnation() > peer.incarnation();
    approach = new Approach(this, self, peer, higher, network, timeoutNs);
  }

  public boolean isUp() {
    return open != null && !silent;
  }

  public boolean isNew() {
    return !approach.everLinked();
  }

  /** Returns why the link is permanently lost, as a phrase that follows the peer's name, or null if it is not lost. */
  public @Nullable String loss() {
    return loss;
  }

  /** Returns why the link is not up. */
  public String cause() {
    return loss != null
        ? loss
        : open != null ? "has gone silent" : isNew() ? approach.failure() : cause;
  }

  /** Returns the relay that the link uses: empty if it is direct, and null if it is not up. */
  public @Nullable String relay() {
    return isUp() ? requireNonNull(open).relay() : null;
  }

  /** Whether the peer closed the link gracefully. */
  public boolean hasSaidGoodbye() {
    return goodbye;
  }

  /** Returns the latest round-trip time, or 0. */
  public long roundTripNs() {
    return roundTripNs;
  }

  /** Whether data may be sent now. */
  public boolean isWritable() {
    return open != null && open.isWritable();
  }

  /** Takes ownership of a message, whose header must leave space for the count. It may be buffered until {@link #flush}. */
  public void send(ByteBuf message) {
    if (loss != null) {
      message.release();
      return;
    }
    backlog.add(message);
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
    network.sending(message.readableBytes());
    connection.send(message.setShortLE(COUNT_AT, (int) received));
  }

  private void signal(Connection connection, int kind, long value) {
    ByteBuf out =
        network.allocate(HEADER_BYTES + 2 * Long.BYTES).writeIntLE(kind).writeLongLE(value);
    transmit(connection, kind == RESUME ? out.writeLongLE(serial) : out);
    connection.flush();
  }

  public void ping() {
    if (open != null) {
      signal(open, PING, network.nowNs());
    }
  }

  /**
   * Dials or gives up when due.
   * @param absent whether the coordinator has lost the peer too. Together with a refused dial this means that the peer is dead; a refusal alone may come from a firewall or a restarting proxy.
   * @param unwitnessed whether the coordinator is down, and so cannot confirm that
   */
  public void tick(boolean absent, boolean unwitnessed) {
    if (loss != null) {
      return;
    }
    if (isUp() && !redialAsked) {
      approach.rest();
    } else if (open == null && approach.isHopeless(absent, unwitnessed, roundTripNs)) {
      lose(cause());
    } else {
      approach.seek(absent || unwitnessed);
    }
  }

  /** Handles an incoming connection that claims to come from the peer. */
  void accept(Line accepted, boolean offer) {
    Connection connection = requireNonNull(accepted.connection);
    if (loss != null || offer != higher || !connection.key().equals(peer.key())) {
      accepted.drop();
    } else if (offer) {
      accepted.owner = this;
      offers.add(accepted);
      if (offers.size() > MAX_OFFERS) {
        offers.remove().drop();
      }
      signal(connection, READY, 0);
    } else {
      serial++;
      adopt(accepted);
    }
  }

  /** Switches to a new connection. From now on only that one is read, so the count in our RESUME stays correct. */
  private void adopt(Line next) {
    Connection connection = requireNonNull(next.connection);
    offers.remove(next);
    approach.adopted(next, !connection.relay().isEmpty());
    if (open != null) {
      brokeOff("did not resume its connection");
    }
    if (line != null) {
      line.drop();
    }
    line = next;
    next.owner = this;
    signal(connection, RESUME, received);
  }

  private void brokeOff(String reason) {
    open = null;
    silent = false;
    cause = reason;
    approach.brokeOff();
    receiver.changed();
  }

  void opened(Line from) {
    if (approach.direct.holds(from)) {
      approach.direct.opened();
    }
  }

  /** Drops a connection that the link will not use. */
  private void decline(Line candidate) {
    candidate.drop();
    closed(candidate, Ending.DROPPED, "did not take the connection");
  }

  void received(Line from, Parcel parcel) {
    ByteBuf bytes = parcel.bytes();
    int size = bytes.readableBytes();
    int kind = size < HEADER_BYTES ? ACK : bytes.getUnsignedByte(bytes.readerIndex());
    try {
      if (kind < ACK && from == line && open != null) {
        backlog.acknowledgeLowBits(bytes.getUnsignedShortLE(bytes.readerIndex() + COUNT_AT));
        received++;
        bytesSinceAck += size;
        if (++messagesSinceAck >= ACK_AFTER_MESSAGES || bytesSinceAck >= ACK_AFTER_BYTES) {
          signal(open, ACK, 0);
        }
      } else {
        obey(from, kind, new Fields(bytes));
      }
    } catch (MalformedException e) {
      lose(Addresses.reason(e));
    }
    if (kind < ACK && loss == null) {
      receiver.received(parcel);
    } else {
      parcel.close();
    }
  }

  private void obey(Line from, int kind, Fields in) {
    int count = in.i32() >>> Short.SIZE;
    long value = in.i64();
    if (kind == READY && !higher && from != line) {
      boolean better = approach.direct.holds(from) && !"".equals(relay());
      if (isUp() && !redialAsked && !better) {
        decline(from);
      } else {
        serial++;
        adopt(from);
      }
    } else if (kind == RESUME && (higher ? from != line : from == line && open == null)) {
      resume(from, value, in.i64());
    } else if (from != line || open == null || kind < ACK || kind == RESUME || kind > REDIAL) {
      throw new MalformedException("sent a message out of turn");
    } else {
      backlog.acknowledgeLowBits(count);
      if (kind == PING) {
        signal(open, PONG, value);
      } else if (kind == PONG) {
        roundTripNs = Math.max(1, network.nowNs() - value);
      } else if (kind == REDIAL) {
        redialAsked = value != 0;
      }
    }
  }

  private void resume(Line from, long count, long decision) {
    if (higher && decision <= serial) {
      decline(from);
      return;
    }
    if (higher) {
      serial = decision;
      adopt(from);
    }
    backlog.acknowledge(count);
    Connection connection = requireNonNull(from.connection);
    open = connection;
    redialAsked = false;
    approach.resumed();
    // Invariant: a new connection resends what the old one lost.
    backlog.forEach(message -> transmit(connection, message.retainedDuplicate()));
    connection.flush();
    receiver.changed();
  }

  /** A path can fail silently, as when a NAT forgets it, so silence triggers a new connection. */
  void stalled(Line from, boolean now) {
    if (from != line && now) {
      decline(from);
    } else if (from == line && open != null) {
      silent = now;
      // The other direction may still work, and the peer may be the only end that can dial.
      signal(open, REDIAL, silent ? 1 : 0);
      receiver.changed();
    }
  }

  void closed(Line from, Ending ending, String reason) {
    if (from != line) {
      if (!offers.remove(from)) {
        approach.failed(from, ending, reason);
      }
      return;
    }
    line = null;
    goodbye = ending == Ending.GOODBYE;
    if (ending != Ending.BROKEN && (open != null || ending != Ending.SILENT)) {
      lose(reason);
    } else if (open != null) {
      brokeOff(reason);
      tick(false, false);
    }
  }

  /** Gives up the link permanently. */
  public void lose(String reason) {
    if (loss == null) {
      if (line != null) {
        line.drop();
      }
      end(reason);
      receiver.changed();
    }
  }

  /** Closes the link. If it is up, the close is graceful and follows the messages already sent. */
  public void close() {
    if (line != null && isUp()) {
      line.owner = null;
      requireNonNull(open).close();
    } else if (line != null) {
      line.drop();
    }
    end("is not needed any more");
  }

  private void end(String reason) {
    loss = loss == null ? reason : loss;
    line = null;
    open = null;
    approach.drop();
    offers.forEach(Line::drop);
    offers.clear();
    backlog.discard();
  }
}
