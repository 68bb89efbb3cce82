package io.gradwire.internal.mesh;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Applicant;
import io.gradwire.internal.wire.Backoff;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.internal.wire.Network;
import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
import io.netty.buffer.ByteBuf;
import org.jspecify.annotations.Nullable;

/**
 * The link between two incarnations, which outlasts its connections.
 *
 * <p>The higher rank dials. On each new connection both sides first say how many messages they have
 * had, the accepting side first, and then repeat the rest. Every message holds the low bits of that
 * count in its third and fourth byte, so steady traffic needs no acknowledgements of its own.
 *
 * <p>The lower rank only probes: a refusal tells it that the peer is dead, and an arriving probe
 * tells the peer to dial again.
 *
 * <pre>
 * | kind | 0 | count u16 | u64 |      32 ACK    33 RESUME, count    34 PING, time    35 PONG, time    36 REDIAL
 * </pre>
 */
public final class Tether {
  /** Kinds from here on are the link's own, and are neither counted nor repeated. */
  public static final int ACK = 32;

  private static final int RESUME = 33;
  private static final int PING = 34;
  private static final int PONG = 35;
  private static final int REDIAL = 36;
  private static final int COUNT_AT = 2;
  private static final int HEADER_BYTES = 4;
  private static final int ACK_AFTER_MESSAGES = 64;
  private static final int ACK_AFTER_BYTES = 1 << 20;

  /**
   * A worker whose connections all broke at once gets this long to be back before it counts as
   * dead.
   */
  private static final long GRACE_NS = 200_000_000;

  /** A peer may hear of us late, and then needs two peer timeouts for a dial, and this. */
  private static final long FIRST_CONNECTION_NS = 5_000_000_000L;

  /** Takes what comes from the peer. */
  public interface Receiver {
    /** Takes over a message. */
    void received(Parcel parcel);

    /** The link has come up, become shaky or been lost. */
    void changed();
  }

  private final Applicant self;
  private final Applicant peer;
  private final Network network;
  private final long timeoutNs;
  private final Receiver receiver;
  private final boolean dials;
  private final Backlog backlog = new Backlog();
  private final Backoff backoff = new Backoff();

  /** The connection in use, and an attempt at another or a probe. */
  private @Nullable Line line;

  private @Nullable Line attempt;

  /** The line's connection, once both sides have resumed. */
  private @Nullable Connection open;

  private boolean everOpen;
  private boolean silent;
  private boolean redialAsked;
  private boolean rebuffed;
  private long rebuffedSinceNs;
  private long giveUpAtNs;
  private String cause = "did not connect in time";
  private @Nullable String loss;
  private boolean goodbye;
  private long received;
  private int messagesSinceAck;
  private int bytesSinceAck;
  private long roundTripNs;

  Tether(Applicant self, Applicant peer, Network network, long timeoutNs, Receiver receiver) {
    this.self = self;
    this.peer = peer;
    this.network = network;
    this.timeoutNs = timeoutNs;
    this.receiver = receiver;
    dials =
        self.rank() != peer.rank()
            ? self.rank() > peer.rank()
            : self.incarnation() > peer.incarnation();
    giveUpAtNs = network.nowNs() + 2 * timeoutNs + FIRST_CONNECTION_NS;
  }

  public boolean isUp() {
    return open != null && !silent;
  }

  /** Whether it has never been up. */
  public boolean isNew() {
    return !everOpen;
  }

  /**
   * Why the link is lost for good, as a phrase that follows the peer's name; null while it is not.
   */
  public @Nullable String loss() {
    return loss;
  }

  /** Why it is not up. */
  public String cause() {
    return loss != null ? loss : open != null ? "has gone silent" : cause;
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
    transmit(
        connection,
        network.allocate(HEADER_BYTES + Long.BYTES).writeIntLE(kind).writeLongLE(value));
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
   */
  public void tick(boolean absent) {
    if (loss != null || (isUp() && !redialAsked)) {
      return;
    }
    long nowNs = network.nowNs();
    if (!rebuffed || !absent) {
      rebuffedSinceNs = nowNs;
    }
    if (open == null && (nowNs >= giveUpAtNs || nowNs - rebuffedSinceNs >= GRACE_NS)) {
      lose(cause);
    } else if (attempt == null && backoff.isDue(nowNs) && (dials || everOpen || absent)) {
      redialAsked = false;
      attempt = new Line();
      attempt.owner = this;
      network.dial(
          peer.address(),
          new Greeting(!dials, self.incarnation(), peer.incarnation()).encode(),
          attempt);
    }
  }

  /** The peer has dialled. */
  void accept(Line accepted, boolean probe) {
    if (loss != null || probe || dials) {
      accepted.drop();
      redialAsked |= probe && dials && attempt == null;
    } else {
      adopt(accepted);
    }
  }

  /** From here on only the new line is heard, so the count that we give stays true. */
  private void adopt(Line next) {
    if (open != null) {
      brokeOff("did not resume its connection");
    }
    if (line != null) {
      line.drop();
    }
    line = next;
    next.owner = this;
    rebuffed = false;
    signal(requireNonNull(next.connection), RESUME, received);
  }

  private void brokeOff(String reason) {
    open = null;
    silent = false;
    cause = reason;
    giveUpAtNs = network.nowNs() + timeoutNs;
    receiver.changed();
  }

  void opened(Line from) {
    rebuffed = false;
    if (!dials) {
      from.drop();
      attempt = null;
      backoff.failed(network.nowNs() + GRACE_NS);
    }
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
        Fields in = new Fields(bytes);
        obey(from, kind, in.i32() >>> Short.SIZE, in.i64());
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

  private void obey(Line from, int kind, int count, long value) {
    if (kind == RESUME && (from == attempt || open == null)) {
      if (from == attempt) {
        attempt = null;
        adopt(from);
      }
      backlog.acknowledge(value);
      resume(requireNonNull(from.connection));
    } else if (from != line || open == null || kind < ACK || kind == RESUME || kind > REDIAL) {
      throw new MalformedException("sent a message out of turn");
    } else {
      backlog.acknowledgeLowBits(count);
      if (kind == PING) {
        signal(open, PONG, value);
      } else if (kind == PONG) {
        roundTripNs = Math.max(1, network.nowNs() - value);
      } else if (kind == REDIAL) {
        redialAsked |= dials && attempt == null;
      }
    }
  }

  private void resume(Connection connection) {
    open = connection;
    everOpen = true;
    redialAsked = false;
    backoff.reset();
    dropAttempt();
    backlog.forEach(message -> transmit(connection, message.retainedDuplicate()));
    connection.flush();
    receiver.changed();
  }

  private void dropAttempt() {
    if (attempt != null) {
      attempt.drop();
      attempt = null;
    }
  }

  /**
   * A path can fail without a word, as when a NAT forgets it, so silence is worth a new connection.
   */
  void stalled(Line from, boolean now) {
    if (from == attempt && now) {
      dropAttempt();
    } else if (from == line && open != null) {
      silent = now;
      if (silent && !dials) {
        // The other direction may still work, and a peer behind NAT gets no probes.
        signal(open, REDIAL, 0);
      }
      receiver.changed();
    }
  }

  void closed(Line from, Ending ending, String reason) {
    if (from == attempt) {
      attempt = null;
      backoff.failed(network.nowNs());
      rebuffed =
          ending == Ending.REFUSED || ending == Ending.BROKEN || ending == Ending.INCOMPATIBLE;
      if (!everOpen) {
        cause = dials ? reason : "left before it had connected; see its log";
      }
      // A worker listens before it applies, so a first refusal is not a matter of timing.
      if (!everOpen && dials && (ending == Ending.REFUSED || ending == Ending.INCOMPATIBLE)) {
        lose(reason);
      }
      return;
    }
    line = null;
    goodbye = ending == Ending.GOODBYE;
    if (ending != Ending.BROKEN && (open != null || ending != Ending.SILENT)) {
      lose(reason);
    } else if (open != null) {
      brokeOff(reason);
      tick(false);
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
    dropAttempt();
    backlog.discard();
  }
}
