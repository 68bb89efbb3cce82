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
 * The link between two incarnations, which outlasts its connections.
 *
 * <p>The lower rank decides which connection is the link: any that the higher rank dials, or one of
 * its own offers once the other has said that it is ready. It then says how many messages it has
 * had, the other answers likewise, and both repeat the rest. Every message holds the low bits of
 * that count in its third and fourth byte, so steady traffic needs no acknowledgements of its own.
 *
 * <pre>
 * | kind | 0 | count u16 | u64 |      32 ACK    34 PING, time    35 PONG, time    36 REDIAL, 1 or 0    37 READY
 * | 33 RESUME | 0 | count u16 | whole count u64 | serial of the decision u64 |
 * </pre>
 */
public final class Tether {
  /** Kinds from here on are the link's own, and are neither counted nor repeated. */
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

  /** A direct one and a relayed one, and their predecessors whose end is on its way. */
  private static final int MAX_OFFERS = 4;

  /** Takes what comes from the peer. */
  public interface Receiver {
    /** Takes over a message. */
    void received(Parcel parcel);

    /** The link has come up, become shaky or been lost. */
    void changed();
  }

  private final Applicant peer;
  private final Network network;
  private final Receiver receiver;
  private final boolean higher;
  private final Approach approach;
  private final Backlog backlog = new Backlog();

  /** What the lower rank has dialled, and has yet to decide on. */
  private final Queue<Line> offers = new ArrayDeque<>();

  /** The connection in use. */
  private @Nullable Line line;

  /** The line's connection, once both sides have resumed. */
  private @Nullable Connection open;

  /** Counts the lower rank's decisions, since news of them can overtake each other. */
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

  @SuppressWarnings("NullAway") // The approach only uses this link later.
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

  /** Whether it has never been up. */
  public boolean isNew() {
    return !approach.everLinked();
  }

  /**
   * Why the link is lost for good, as a phrase that follows the peer's name; null while it is not.
   */
  public @Nullable String loss() {
    return loss;
  }

  /** Why it is not up. */
  public String cause() {
    return loss != null
        ? loss
        : open != null ? "has gone silent" : isNew() ? approach.failure() : cause;
  }

  /** The relay that it goes through, or nothing; null while it is not up. */
  public @Nullable String relay() {
    return isUp() ? requireNonNull(open).relay() : null;
  }

  /** Whether the peer itself ended it. */
  public boolean hasSaidGoodbye() {
    return goodbye;
  }

  /** The latest round trip, or 0. */
  public long roundTripNs() {
    return roundTripNs;
  }

  /** Whether data may be sent now. */
  public boolean isWritable() {
    return open != null && open.isWritable();
  }

  /** Takes over a message that has room for the count. It may wait for {@link #flush}. */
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
   * Dials or gives up, if it is time to.
   *
   * @param absent whether the coordinator has lost the peer too. Together with a refused dial that
   *     means death; a refusal alone may come from a firewall or a restarting proxy.
   * @param unwitnessed whether there is no coordinator to say so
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

  /** Somebody has dialled in the peer's name. */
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

  /** From here on only the new line is heard, so the count that we give stays true. */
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

  /** Drops a connection that is not the link. */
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
    backlog.forEach(message -> transmit(connection, message.retainedDuplicate()));
    connection.flush();
    receiver.changed();
  }

  /**
   * A path can fail without a word, as when a NAT forgets it, so silence is worth a new connection.
   */
  void stalled(Line from, boolean now) {
    if (from != line && now) {
      decline(from);
    } else if (from == line && open != null) {
      silent = now;
      // The other direction may still work, and the peer may be the only one who can dial.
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

  /** Gives the link up. */
  public void lose(String reason) {
    if (loss == null) {
      if (line != null) {
        line.drop();
      }
      end(reason);
      receiver.changed();
    }
  }

  /** Says goodbye after what has been sent, if the link is up. */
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
