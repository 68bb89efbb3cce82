package io.gradwire.server.internal.client;

import static io.gradwire.server.internal.wire.ServerWireFields.readCount;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.internal.wire.ChunkedMessageAssembler;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.server.internal.config.ServerTensorDescriptor;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.PullSpec;
import io.gradwire.server.internal.wire.ServerReply;
import io.gradwire.server.internal.wire.ServerReply.Answer;
import io.gradwire.server.internal.wire.ServerReply.Attachment;
import io.gradwire.server.internal.wire.ServerReply.Status;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.Reconnector;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.netty.buffer.ByteBuf;
import java.io.UncheckedIOException;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * A session's link to one server, which survives broken connections. On each new connection it
 * reopens the tensor and resends the unanswered request. The server makes repeated requests
 * harmless.
 */
final class ServerLink {
  /** A server's answer, with its body. */
  @SuppressWarnings("ArrayRecordComponent") // Never compared or changed.
  record Outcome(Answer answer, byte[] body) {
    boolean hasStatus(Status status) {
      return answer.status() == status;
    }

    /** The body as text that is safe to print. */
    String detail() {
      return ErrorText.printable(new String(body, UTF_8));
    }
  }

  private enum Phase {
    DOWN,
    OPENING,
    READY
  }

  final int index;
  private final HostPort address;
  private final ProtocolEnvironment environment;
  private final ServerLinks allLinks;
  private final Reconnector reconnector;
  private @Nullable Supplier<ChunkedMessage> openRequest;
  private @Nullable Supplier<ChunkedMessage> initialValuesRequest;
  private @Nullable Supplier<ChunkedMessage> request;
  private @Nullable CompletableFuture<Outcome> pendingOutcome;
  private @Nullable ChunkedMessage outgoing;
  private Phase phase = Phase.DOWN;
  private boolean suspended;
  private boolean opened;

  /** Whether the connection was lost through silence, so the peer timeout has already passed. */
  private boolean lostBySilence;

  /** The serial of the newest {@link ClientRequest.Confirm}. Each new connection repeats it. */
  private long confirmedSerial;

  private long confirmedOnConnection;
  private long lostAtNs;
  private String waitReason = "";

  /** Takes the attachments of the replies. It is null until the tensor's descriptor is known. */
  @Nullable PullReceiver receiver;

  /** Whether the server asked for the initial values on the connection that opened the tensor. */
  boolean valuesRequested;

  /** The newest version that the server has reported. */
  long seenVersion;

  /** The newest version seen before a push that is still unanswered, if there is one. */
  long versionBeforePush = PullSpec.NO_VERSION;

  /** The version last pulled plus this client's updates since, from which staleness counts. */
  long baseVersion;

  long bytesSent;
  long bytesReceived;

  ServerLink(
      int index,
      HostPort address,
      byte[] hello,
      ProtocolEnvironment environment,
      ServerLinks allLinks) {
    this.index = index;
    this.address = address;
    this.environment = environment;
    this.allLinks = allLinks;
    reconnector =
        environment.newReconnector(
            attempt -> environment.dial(address, ExpectedPeer.SERVER, hello, attempt));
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
    reconnector.dial(new ReplyListener());
    return pendingOutcome;
  }

  boolean hasOpened() {
    return opened;
  }

  PullReceiver receiver() {
    return requireNonNull(receiver);
  }

  /** Records the version that the local copy has after a complete reply to a pull. */
  void finishPull(Answer answer) {
    receiver().finishPull(answer);
    baseVersion = answer.version();
  }

  CompletableFuture<Outcome> send(ClientRequest next) {
    return send(next::toMessage);
  }

  CompletableFuture<Outcome> send(ClientRequest next, Frame body) {
    return send(() -> next.toMessage(body));
  }

  /** Sends a request. The supplier is called again for each resend. */
  CompletableFuture<Outcome> send(Supplier<ChunkedMessage> next) {
    RuntimeException failure = allLinks.failure();
    if (failure != null) {
      return CompletableFuture.failedFuture(failure);
    }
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

  /** Names the server, and says what the request is waiting for. */
  String describeWait() {
    return this + " " + (waitReason.isEmpty() ? "has not answered" : waitReason);
  }

  /** How long the link has been without a working connection, or -1 if it has one or needs none. */
  long lostForNs() {
    boolean connected = phase == Phase.READY || (phase == Phase.OPENING && !opened);
    return openRequest == null || suspended || connected ? -1 : environment.nowNs() - lostAtNs;
  }

  /** Whether the server has opened the tensor, and since been unreachable for the peer timeout. */
  boolean isUnreachable(long peerTimeoutNs) {
    return opened && lostForNs() >= (lostBySilence ? 0 : peerTimeoutNs);
  }

  private void transmitRequest() {
    if (receiver != null) {
      receiver.beginReply();
    }
    transmit(requireNonNull(request).get());
  }

  private void transmit(ChunkedMessage message) {
    outgoing = message;
    flush();
  }

  void confirm(long serial) {
    confirmedSerial = serial;
    flush();
  }

  void flush() {
    Connection open = reconnector.connection();
    boolean confirms = phase == Phase.READY && confirmedOnConnection < confirmedSerial;
    if (open == null || (outgoing == null && !confirms)) {
      return;
    }
    while (outgoing != null && open.isWritable()) {
      bytesSent += outgoing.sendNext(open, environment);
      outgoing = outgoing.isSent() ? null : outgoing;
    }
    if (outgoing == null && confirms && open.isWritable()) {
      confirmedOnConnection = confirmedSerial;
      bytesSent +=
          new ClientRequest.Confirm(confirmedSerial).toMessage().sendNext(open, environment);
    }
    open.flush();
  }

  void redialIfDue() {
    if (openRequest != null && !suspended && reconnector.isDue()) {
      reconnector.dial(new ReplyListener());
    }
  }

  /** Disconnects cleanly, which ends the membership, and does not redial until {@link #resume}. */
  void suspend() {
    suspended = true;
    disconnect();
  }

  void resume() {
    if (suspended) {
      suspended = false;
      lostBySilence = false;
      lostAtNs = environment.nowNs();
    }
  }

  /** Disconnects cleanly, and never redials. */
  void shutDown() {
    openRequest = null;
    disconnect();
  }

  private void disconnect() {
    reconnector.close();
    outgoing = null;
    phase = Phase.DOWN;
  }

  /** Closes the link permanently. A pending request fails with {@code cause}. */
  void close(RuntimeException cause) {
    if (phase == Phase.READY && pendingOutcome == null && receiver != null) {
      transmit(new ClientRequest.Leave().toMessage());
    }
    shutDown();
    if (pendingOutcome != null) {
      endRequest().completeExceptionally(cause);
    }
  }

  private CompletableFuture<Outcome> endRequest() {
    CompletableFuture<Outcome> ended = requireNonNull(pendingOutcome);
    initialValuesRequest = null;
    request = null;
    pendingOutcome = null;
    return ended;
  }

  private void onAnswer(Outcome outcome) {
    Status status = outcome.answer.status();
    if (status == Status.WAITING) {
      waitReason = outcome.detail();
    } else if (status == Status.LIMIT_REACHED && opened && phase == Phase.OPENING) {
      // The server may still count an earlier connection of this client, which it has not yet found
      // dead, so retry.
      reconnector.abort();
      onClosed(CloseReason.REFUSED, outcome.detail());
    } else if (status.isRefusal()) {
      fail(status, outcome.detail());
    } else if (outgoing != null || (phase == Phase.READY && pendingOutcome == null)) {
      throw new MalformedMessageException("sent an answer without a request");
    } else if (phase == Phase.OPENING
        && status == Status.NEEDS_VALUES
        && initialValuesRequest != null) {
      valuesRequested = true;
      transmit(initialValuesRequest.get());
    } else if (phase == Phase.OPENING && opened) {
      phase = Phase.READY;
      waitReason = "";
      if (pendingOutcome != null) {
        transmitRequest();
      }
    } else {
      phase = Phase.READY;
      opened = true;
      seenVersion = Math.max(seenVersion, outcome.answer.version());
      reconnector.resetBackoff();
      endRequest().complete(outcome);
    }
  }

  private void onClosed(CloseReason closeReason, String reason) {
    if (closeReason == CloseReason.INCOMPATIBLE || closeReason == CloseReason.DENIED) {
      fail(Status.MISMATCH, reason);
      return;
    }
    boolean wasReady = phase == Phase.READY;
    if (wasReady) {
      lostAtNs = environment.nowNs();
    }
    lostBySilence = closeReason == CloseReason.SILENT || (lostBySilence && !wasReady);
    // A server that closes cleanly has already sent its reason.
    waitReason = closeReason == CloseReason.GOODBYE && !waitReason.isEmpty() ? waitReason : reason;
    disconnect();
    redialIfDue();
  }

  private void fail(Status status, String detail) {
    String message = allLinks.callName() + ": " + this + " " + detail;
    allLinks.fail(
        switch (status) {
          case NOT_FOUND -> new IllegalArgumentException(message);
          case LIMIT_REACHED -> new IllegalStateException(message);
          case MISMATCH -> new MismatchException(message);
          default -> new GroupLostException(message);
        });
  }

  /** Listens to one connection, and reassembles each reply from its header and its chunks. */
  private final class ReplyListener implements Connection.Listener {
    private final ChunkedMessageAssembler chunkReader = new ChunkedMessageAssembler();
    private final PagedFrame answerBody = new PagedFrame();
    private @Nullable ServerReply header;

    @Override
    public void opened(Connection connection) {
      confirmedOnConnection = 0;
      phase = Phase.OPENING;
      // The server may have given up on the previous connection, and taken another client's values.
      // Invariant: a client does not assume that its first values were taken.
      valuesRequested &= opened;
      transmit(requireNonNull(openRequest).get());
    }

    @Override
    public void received(InboundMessage message) {
      try {
        boolean complete;
        try (message) {
          complete = read(message.bytes());
        }
        if (complete && header instanceof Attachment attachment) {
          receiver().accept(attachment);
        } else if (complete && header instanceof Answer answer) {
          onAnswer(new Outcome(answer, answerBody.toByteArray()));
        }
      } catch (MalformedMessageException e) {
        fail(Status.PROTOCOL_ERROR, e.messageWithRemedy());
      } catch (CorruptFrameException e) {
        fail(Status.PROTOCOL_ERROR, "sent a corrupt delta: " + e.getMessage());
      } catch (UncheckedIOException e) {
        chunkReader.discardRest();
        fail(Status.PROTOCOL_ERROR, "sent a model that cannot be stored, since " + e.getMessage());
      }
    }

    /** Reads a chunk, and returns whether it completes a reply. */
    private boolean read(ByteBuf chunk) {
      bytesReceived += Connection.FRAMING_BYTES + chunk.readableBytes();
      if (ChunkedMessageAssembler.startsMessage(chunk)) {
        WireReader in = new WireReader(chunk);
        header = ServerReply.read(in);
        long size = readCount(in);
        if (header instanceof Attachment attachment && isWaiting() && receiver != null) {
          chunkReader.begin(size, receiver.beginBody(attachment.kind(), size));
        } else if (header instanceof Answer && size <= ServerTensorDescriptor.MAX_BYTES) {
          answerBody.resize(size);
          chunkReader.begin(size, answerBody::write);
        } else {
          throw new MalformedMessageException("sent a reply that the client did not request");
        }
      }
      return chunkReader.append(chunk);
    }

    @Override
    public void closed(CloseReason closeReason, String reason) {
      onClosed(closeReason, reason);
    }
  }
}
