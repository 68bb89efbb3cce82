package io.gradwire.server.internal.client;

import static java.util.Objects.requireNonNull;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.wire.Backoff;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.internal.wire.Network;
import io.gradwire.server.internal.wire.Bodies;
import io.gradwire.server.internal.wire.Envelope;
import io.gradwire.server.internal.wire.Greeting;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Request;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
import io.gradwire.transport.internal.trust.Party;
import io.netty.buffer.ByteBuf;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** A session's link to one server, which survives broken connections. On each new connection it reopens the tensor and resends the unanswered request. The server makes repeated requests harmless. */
final class Line {
  /** A server's answer, with the text that came with it. */
  record Outcome(Reply.Answer answer, String phrase) {
    boolean is(Reply.Status status) {
      return answer.status() == status;
    }
  }

  /** Receives the values and attachments that precede an answer. */
  interface Sink {
    /** Called each time that a request is sent or resent. */
    void begin();

    /**
     * Returns a buffer for a reply's body.
     * @throws MalformedException if the reply is not allowed or is too large
     */
    PagedFrame room(Reply head, long size);

    void take(Reply head, PagedFrame body);
  }

  private enum Phase {
    DOWN,
    DIALLING,
    OPENING,
    READY
  }

  private final int index;
  private final Endpoint address;
  private final long id;
  private final Network network;
  private final Consumer<RuntimeException> onFailure;
  private final Backoff backoff = new Backoff();
  private @Nullable Supplier<Envelope> opening;
  private @Nullable Supplier<Envelope> values;
  private @Nullable Supplier<Envelope> request;
  private @Nullable CompletableFuture<Outcome> outcome;
  private @Nullable Sink sink;
  private @Nullable Attempt attempt;
  private @Nullable Connection connection;
  private @Nullable Envelope outgoing;
  private Phase phase = Phase.DOWN;
  private boolean suspended;
  private boolean opened;

  /** Whether the connection was lost through silence, which means that the peer timeout has already passed. */
  private boolean silent;

  /** The serial of the newest {@link Request.Confirm}, which is sent again on each new connection. */
  private long confirmed;

  private long confirmedOnConnection;
  private long lostNs;
  private String news = "";

  /** Whether the server asked for the initial values on the connection that opened the tensor. */
  boolean wanted;

  byte[] declaration = new byte[0];

  /** The newest version that the server has reported. */
  long seen;

  long bytesSent;
  long bytesReceived;

  Line(
      int index, Endpoint address, long id, Network network, Consumer<RuntimeException> onFailure) {
    this.index = index;
    this.address = address;
    this.id = id;
    this.network = network;
    this.onFailure = onFailure;
  }

  @Override
  public String toString() {
    return "server " + index + " (" + address + ")";
  }

  /**
   * Dials the server and opens the tensor.
   * @param first creates the first request of each connection
   * @param firstValues creates the request with the initial values, if the server asks for them
   */
  CompletableFuture<Outcome> open(Supplier<Envelope> first, Supplier<Envelope> firstValues) {
    opening = first;
    values = firstValues;
    lostNs = network.nowNs();
    outcome = new CompletableFuture<>();
    dial();
    return outcome;
  }

  boolean hasOpened() {
    return opened;
  }

  void deliverTo(Sink receiver) {
    sink = receiver;
  }

  /** Sends a request. The supplier is called again for each resend. */
  CompletableFuture<Outcome> ask(Supplier<Envelope> next) {
    request = next;
    outcome = new CompletableFuture<>();
    if (phase == Phase.READY) {
      news = "";
      sendRequest();
    }
    return outcome;
  }

  boolean isWaiting() {
    return outcome != null;
  }

  /** Describes what the request is waiting for, worded to follow the server's name. */
  String news() {
    return news.isEmpty() ? "has not answered" : news;
  }

  /** How long the link has been without a working connection, or -1 if it has one or needs none. */
  long lostForNs() {
    return opening == null
            || suspended
            || phase == Phase.READY
            || (phase == Phase.OPENING && !opened)
        ? -1
        : network.nowNs() - lostNs;
  }

  private void sendRequest() {
    if (sink != null) {
      sink.begin();
    }
    send(requireNonNull(request).get());
  }

  private void send(Envelope envelope) {
    outgoing = envelope;
    pump();
  }

  void confirm(long serial) {
    confirmed = serial;
    pump();
  }

  private boolean owesConfirm() {
    return phase == Phase.READY && confirmedOnConnection < confirmed;
  }

  void pump() {
    Connection open = connection;
    if (open == null || (outgoing == null && !owesConfirm())) {
      return;
    }
    while (outgoing != null && open.isWritable()) {
      bytesSent += outgoing.sendNext(open, network);
      outgoing = outgoing.isSent() ? null : outgoing;
    }
    if (outgoing == null && owesConfirm() && open.isWritable()) {
      confirmedOnConnection = confirmed;
      bytesSent +=
          new Envelope(new Request.Confirm(confirmed)::write, Bodies.NONE).sendNext(open, network);
    }
    open.flush();
  }

  void tick() {
    if (phase == Phase.DOWN && opening != null && !suspended && backoff.isDue(network.nowNs())) {
      dial();
    }
  }

  private void dial() {
    phase = Phase.DIALLING;
    attempt = new Attempt();
    network.dial(address, Party.SERVER, Greeting.of(id), attempt);
  }

  /** Closes the connection cleanly, which ends the client's membership, and does not redial until {@link #resume}. */
  void suspend() {
    suspended = true;
    hangUp();
  }

  /** Closes the connection cleanly, and never redials. */
  void retire() {
    opening = null;
    hangUp();
  }

  void resume() {
    if (suspended) {
      suspended = false;
      silent = false;
      lostNs = network.nowNs();
    }
  }

  private void hangUp() {
    if (connection != null) {
      connection.close();
    }
    connection = null;
    attempt = null;
    outgoing = null;
    phase = Phase.DOWN;
  }

  /** Closes the link permanently. A pending request fails with {@code cause}. */
  void close(RuntimeException cause) {
    CompletableFuture<Outcome> waiting = outcome;
    if (phase == Phase.READY && waiting == null && sink != null) {
      send(new Envelope(new Request.Leave()::write, Bodies.NONE));
    }
    suspend();
    opening = null;
    values = null;
    request = null;
    outcome = null;
    if (waiting != null) {
      waiting.completeExceptionally(cause);
    }
  }

  private void answered(Reply.Answer answer, String phrase, Attempt on) {
    if (answer.status() == Reply.Status.FULL && opened && phase == Phase.OPENING) {
      // The server may still count an earlier connection of this client, which it has not yet found
      // dead, so retry.
      on.closed(Ending.REFUSED, phrase);
    } else if (answer.status().isRefusal()) {
      onFailure.accept(refusal(answer.status(), this + " " + phrase));
    } else if (outgoing != null || (phase == Phase.READY && outcome == null)) {
      throw new MalformedException("sent an answer without a request");
    } else if (phase == Phase.OPENING && answer.status() == Reply.Status.WANTED && values != null) {
      wanted = true;
      send(values.get());
    } else if (phase == Phase.OPENING && opened) {
      phase = Phase.READY;
      news = "";
      if (outcome != null) {
        sendRequest();
      }
    } else {
      CompletableFuture<Outcome> done = requireNonNull(outcome);
      phase = Phase.READY;
      opened = true;
      values = null;
      request = null;
      outcome = null;
      seen = Math.max(seen, answer.version());
      backoff.reset();
      done.complete(new Outcome(answer, phrase));
    }
  }

  private static RuntimeException refusal(Reply.Status status, String message) {
    return switch (status) {
      case MISSING -> new IllegalArgumentException(message);
      case FULL -> new IllegalStateException(message);
      case MISMATCH -> new MismatchException(message);
      default -> new GroupLostException(message);
    };
  }

  /** Listens to one connection, and ignores its events once a newer connection has replaced it. */
  private final class Attempt implements Connection.Listener {
    private final Replies replies = new Replies();

    private boolean isCurrent() {
      return equals(attempt);
    }

    @Override
    public void opened(Connection fresh) {
      if (!isCurrent()) {
        fresh.abort();
        return;
      }
      connection = fresh;
      confirmedOnConnection = 0;
      phase = Phase.OPENING;
      // The server may have given up on the previous connection, and taken another client's values.
      // Invariant: a client does not assume that its first values were taken.
      wanted &= opened;
      send(requireNonNull(opening).get());
    }

    @Override
    public void received(Parcel parcel) {
      boolean whole;
      try {
        try (parcel) {
          whole = isCurrent() && read(parcel.bytes());
        }
        if (whole) {
          deliver();
        }
      } catch (MalformedException e) {
        onFailure.accept(new GroupLostException(Line.this + " " + e.phrase()));
      } catch (CorruptFrameException e) {
        onFailure.accept(
            new GroupLostException(Line.this + " sent a corrupt delta: " + e.getMessage()));
      }
    }

    private boolean read(ByteBuf bytes) {
      bytesReceived += Connection.FRAMING_BYTES + bytes.readableBytes();
      return replies.read(bytes, outcome == null ? null : sink);
    }

    private void deliver() {
      Reply whole = replies.takeHead();
      if (!Replies.isForLine(whole)) {
        requireNonNull(sink).take(whole, replies.body());
      } else if (whole instanceof Reply.Answer answer) {
        answered(answer, replies.phrase(), this);
      } else if (((Reply.Enclosure) whole).kind() == Reply.Kind.NOTICE) {
        news = replies.phrase();
      } else {
        declaration = replies.body().toByteArray();
      }
    }

    @Override
    public void closed(Ending ending, String reason) {
      if (!isCurrent()) {
        return;
      }
      if (ending == Ending.INCOMPATIBLE || ending == Ending.DENIED) {
        onFailure.accept(new MismatchException(Line.this + " " + reason));
        return;
      }
      boolean wasReady = phase == Phase.READY;
      if (wasReady) {
        lostNs = network.nowNs();
      }
      silent = ending == Ending.SILENT || (silent && !wasReady);
      // A server that closes cleanly has already sent its reason.
      news = ending == Ending.GOODBYE && !news.isEmpty() ? news : reason;
      hangUp();
      backoff.failed(network.nowNs());
      tick();
    }
  }

  /** Whether the server has been unreachable for the peer timeout. */
  boolean isCutOff(long peerTimeoutNs) {
    return lostForNs() >= (silent ? 0 : peerTimeoutNs);
  }
}
