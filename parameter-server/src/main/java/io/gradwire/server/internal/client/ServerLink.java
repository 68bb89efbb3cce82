package io.gradwire.server.internal.client;

import static java.util.Objects.requireNonNull;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.server.internal.wire.ClientHello;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.MessageBodies;
import io.gradwire.server.internal.wire.ServerReply;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.Reconnector;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.netty.buffer.ByteBuf;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * A session's link to one server, which survives broken connections. On each new connection it
 * reopens the tensor and resends the unanswered request. The server makes repeated requests
 * harmless.
 */
final class ServerLink {
  /** A server's answer, with the text that came with it. */
  record Outcome(ServerReply.Answer answer, String detail) {
    boolean hasStatus(ServerReply.Status status) {
      return answer.status() == status;
    }
  }

  /** Receives the values and attachments that precede an answer. */
  interface BodySink {
    /** Called each time that a request is sent or resent. */
    void begin();

    /**
     * Returns a buffer for a reply's body.
     *
     * @throws MalformedMessageException if the reply is not allowed or is too large
     */
    PagedFrame allocateBody(ServerReply header, long size);

    void acceptBody(ServerReply header, PagedFrame body);
  }

  private enum Phase {
    DOWN,
    OPENING,
    READY
  }

  private final int index;
  private final HostPort address;
  private final ProtocolEnvironment environment;
  private final Consumer<RuntimeException> onFailure;
  private final Reconnector reconnector;
  private @Nullable Supplier<ChunkedMessage> openRequest;
  private @Nullable Supplier<ChunkedMessage> initialValuesRequest;
  private @Nullable Supplier<ChunkedMessage> request;
  private @Nullable CompletableFuture<Outcome> pendingOutcome;
  private @Nullable BodySink sink;
  private @Nullable ChunkedMessage outgoing;
  private Phase phase = Phase.DOWN;
  private boolean suspended;
  private boolean opened;

  /**
   * Whether the connection was lost through silence, which means that the peer timeout has already
   * passed.
   */
  private boolean lostBySilence;

  /**
   * The serial of the newest {@link ClientRequest.Confirm}, which is sent again on each new
   * connection.
   */
  private long confirmedSerial;

  private long confirmedOnConnection;
  private long lostAtNs;
  private String waitReason = "";

  /** Whether the server asked for the initial values on the connection that opened the tensor. */
  boolean valuesRequested;

  byte[] descriptorBytes = new byte[0];

  /** The newest version that the server has reported. */
  long seenVersion;

  long bytesSent;
  long bytesReceived;

  ServerLink(
      int index,
      HostPort address,
      long clientId,
      ProtocolEnvironment environment,
      Consumer<RuntimeException> onFailure) {
    this.index = index;
    this.address = address;
    this.environment = environment;
    this.onFailure = onFailure;
    reconnector =
        environment.newReconnector(
            attempt ->
                environment.dial(
                    address, ExpectedPeer.SERVER, ClientHello.encode(clientId), attempt));
  }

  @Override
  public String toString() {
    return "server " + index + " (" + address + ")";
  }

  /**
   * Dials the server and opens the tensor.
   *
   * @param openSupplier creates the first request of each connection
   * @param valuesSupplier creates the request with the initial values, if the server asks for them
   */
  CompletableFuture<Outcome> open(
      Supplier<ChunkedMessage> openSupplier, Supplier<ChunkedMessage> valuesSupplier) {
    openRequest = openSupplier;
    initialValuesRequest = valuesSupplier;
    lostAtNs = environment.nowNs();
    pendingOutcome = new CompletableFuture<>();
    reconnector.dial(new ServerListener());
    return pendingOutcome;
  }

  boolean hasOpened() {
    return opened;
  }

  void setSink(BodySink receiver) {
    sink = receiver;
  }

  /** Sends a request. The supplier is called again for each resend. */
  CompletableFuture<Outcome> sendRequest(Supplier<ChunkedMessage> next) {
    request = next;
    pendingOutcome = new CompletableFuture<>();
    if (phase == Phase.READY) {
      waitReason = "";
      transmitRequest();
    }
    return pendingOutcome;
  }

  boolean isWaiting() {
    return pendingOutcome != null;
  }

  /** Describes what the request is waiting for, worded to follow the server's name. */
  String waitReason() {
    return waitReason.isEmpty() ? "has not answered" : waitReason;
  }

  /** How long the link has been without a working connection, or -1 if it has one or needs none. */
  long lostForNs() {
    return openRequest == null
            || suspended
            || phase == Phase.READY
            || (phase == Phase.OPENING && !opened)
        ? -1
        : environment.nowNs() - lostAtNs;
  }

  private void transmitRequest() {
    if (sink != null) {
      sink.begin();
    }
    send(requireNonNull(request).get());
  }

  private void send(ChunkedMessage message) {
    outgoing = message;
    flush();
  }

  void confirm(long serial) {
    confirmedSerial = serial;
    flush();
  }

  private boolean hasUnsentConfirm() {
    return phase == Phase.READY && confirmedOnConnection < confirmedSerial;
  }

  void flush() {
    Connection open = reconnector.connection();
    if (open == null || (outgoing == null && !hasUnsentConfirm())) {
      return;
    }
    while (outgoing != null && open.isWritable()) {
      bytesSent += outgoing.sendNext(open, environment);
      outgoing = outgoing.isSent() ? null : outgoing;
    }
    if (outgoing == null && hasUnsentConfirm() && open.isWritable()) {
      confirmedOnConnection = confirmedSerial;
      bytesSent +=
          new ChunkedMessage(new ClientRequest.Confirm(confirmedSerial)::write, MessageBodies.NONE)
              .sendNext(open, environment);
    }
    open.flush();
  }

  void tick() {
    if (openRequest != null && !suspended && reconnector.isDue()) {
      reconnector.dial(new ServerListener());
    }
  }

  /**
   * Closes the connection cleanly, which ends the client's membership, and does not redial until
   * {@link #resume}.
   */
  void suspend() {
    suspended = true;
    disconnect();
  }

  /** Closes the connection cleanly, and never redials. */
  void shutDown() {
    openRequest = null;
    disconnect();
  }

  void resume() {
    if (suspended) {
      suspended = false;
      lostBySilence = false;
      lostAtNs = environment.nowNs();
    }
  }

  private void disconnect() {
    reconnector.close();
    outgoing = null;
    phase = Phase.DOWN;
  }

  /** Closes the link permanently. A pending request fails with {@code cause}. */
  void close(RuntimeException cause) {
    CompletableFuture<Outcome> waiting = pendingOutcome;
    if (phase == Phase.READY && waiting == null && sink != null) {
      send(new ChunkedMessage(new ClientRequest.Leave()::write, MessageBodies.NONE));
    }
    suspend();
    openRequest = null;
    initialValuesRequest = null;
    request = null;
    pendingOutcome = null;
    if (waiting != null) {
      waiting.completeExceptionally(cause);
    }
  }

  private void onAnswer(ServerReply.Answer answer, String detail, ServerListener source) {
    if (answer.status() == ServerReply.Status.LIMIT_REACHED && opened && phase == Phase.OPENING) {
      // The server may still count an earlier connection of this client, which it has not yet found
      // dead, so retry.
      reconnector.abort();
      source.closed(CloseReason.REFUSED, detail);
    } else if (answer.status().isRefusal()) {
      onFailure.accept(toException(answer.status(), this + " " + detail));
    } else if (outgoing != null || (phase == Phase.READY && pendingOutcome == null)) {
      throw new MalformedMessageException("sent an answer without a request");
    } else if (phase == Phase.OPENING
        && answer.status() == ServerReply.Status.NEEDS_VALUES
        && initialValuesRequest != null) {
      valuesRequested = true;
      send(initialValuesRequest.get());
    } else if (phase == Phase.OPENING && opened) {
      phase = Phase.READY;
      waitReason = "";
      if (pendingOutcome != null) {
        transmitRequest();
      }
    } else {
      CompletableFuture<Outcome> done = requireNonNull(pendingOutcome);
      phase = Phase.READY;
      opened = true;
      initialValuesRequest = null;
      request = null;
      pendingOutcome = null;
      seenVersion = Math.max(seenVersion, answer.version());
      reconnector.resetBackoff();
      done.complete(new Outcome(answer, detail));
    }
  }

  private static RuntimeException toException(ServerReply.Status status, String message) {
    return switch (status) {
      case NOT_FOUND -> new IllegalArgumentException(message);
      case LIMIT_REACHED -> new IllegalStateException(message);
      case MISMATCH -> new MismatchException(message);
      default -> new GroupLostException(message);
    };
  }

  /** Listens to one connection. */
  private final class ServerListener implements Connection.Listener {
    private final ReplyDecoder decoder = new ReplyDecoder();

    @Override
    public void opened(Connection connection) {
      confirmedOnConnection = 0;
      phase = Phase.OPENING;
      // The server may have given up on the previous connection, and taken another client's values.
      // Invariant: a client does not assume that its first values were taken.
      valuesRequested &= opened;
      send(requireNonNull(openRequest).get());
    }

    @Override
    public void received(InboundMessage message) {
      boolean complete;
      try {
        try (message) {
          complete = read(message.bytes());
        }
        if (complete) {
          deliver();
        }
      } catch (MalformedMessageException e) {
        onFailure.accept(new GroupLostException(ServerLink.this + " " + e.messageWithRemedy()));
      } catch (CorruptFrameException e) {
        onFailure.accept(
            new GroupLostException(ServerLink.this + " sent a corrupt delta: " + e.getMessage()));
      }
    }

    private boolean read(ByteBuf bytes) {
      bytesReceived += Connection.FRAMING_BYTES + bytes.readableBytes();
      return decoder.read(bytes, pendingOutcome == null ? null : sink);
    }

    private void deliver() {
      ServerReply header = decoder.takeHeader();
      if (!ReplyDecoder.isForLink(header)) {
        requireNonNull(sink).acceptBody(header, decoder.body());
      } else if (header instanceof ServerReply.Answer answer) {
        onAnswer(answer, decoder.detail(), this);
      } else if (((ServerReply.Attachment) header).kind() == ServerReply.AttachmentKind.NOTICE) {
        waitReason = decoder.detail();
      } else {
        descriptorBytes = decoder.body().toByteArray();
      }
    }

    @Override
    public void closed(CloseReason closeReason, String reason) {
      if (closeReason == CloseReason.INCOMPATIBLE || closeReason == CloseReason.DENIED) {
        onFailure.accept(new MismatchException(ServerLink.this + " " + reason));
        return;
      }
      boolean wasReady = phase == Phase.READY;
      if (wasReady) {
        lostAtNs = environment.nowNs();
      }
      lostBySilence = closeReason == CloseReason.SILENT || (lostBySilence && !wasReady);
      // A server that closes cleanly has already sent its reason.
      waitReason =
          closeReason == CloseReason.GOODBYE && !waitReason.isEmpty() ? waitReason : reason;
      disconnect();
      tick();
    }
  }

  /** Whether the server has been unreachable for the peer timeout. */
  boolean isUnreachable(long peerTimeoutNs) {
    return lostForNs() >= (lostBySilence ? 0 : peerTimeoutNs);
  }
}
