package io.gradwire.server.internal.handler;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.internal.wire.ChunkedMessageAssembler;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.server.internal.config.ServerShardRange;
import io.gradwire.server.internal.store.RequestBody;
import io.gradwire.server.internal.store.RequestBodyPool;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.ServerMessageBodies;
import io.gradwire.server.internal.wire.ServerReply.Answer;
import io.gradwire.server.internal.wire.ServerReply.Status;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.InboundMessage;
import io.netty.buffer.ByteBuf;
import java.io.UncheckedIOException;
import java.util.Locale;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The server's end of one client's connection. It holds the request that is arriving or pending,
 * and the reply that is being sent.
 */
final class ClientConnection implements Connection.Listener {
  private static final Logger LOG = LoggerFactory.getLogger(ClientConnection.class);

  final long id;
  private final Connection connection;
  private final ProtocolEnvironment environment;
  private final ServerStateMachine server;
  private final ChunkedMessageAssembler chunkReader = new ChunkedMessageAssembler();

  /** The request that opens the tensor, or null until it has arrived. */
  ClientRequest.@Nullable Open open;

  /** The opened tensor, or null until the open has succeeded. */
  @Nullable ServerShardHandler shard;

  /** The serial of the last {@link ClientRequest.Confirm}. */
  long confirmedSerial;

  private @Nullable ClientRequest request;
  private RequestBody body = RequestBody.EMPTY;
  private long sinceNs;
  private @Nullable ReplyStream replyStream;
  private String lastNotice = "";
  private boolean disconnected;

  ClientConnection(long id, Connection connection, ServerStateMachine server) {
    this.id = id;
    this.connection = connection;
    this.server = server;
    environment = server.environment;
    sinceNs = environment.nowNs();
  }

  String key() {
    return connection.key();
  }

  int rank() {
    return requireNonNull(open).rank();
  }

  /** The request that has fully arrived and is not answered yet, or null. */
  @Nullable ClientRequest pendingRequest() {
    return replyStream == null && !chunkReader.isReading() ? request : null;
  }

  /** Whether no request is arriving, pending or being answered. */
  boolean isIdle() {
    return request == null && replyStream == null;
  }

  /** How long the request has been pending, or the connection idle. */
  long ageNs() {
    return environment.nowNs() - sinceNs;
  }

  boolean isDisconnected() {
    return disconnected;
  }

  RequestBody body() {
    return body;
  }

  /** Hands the request's body to the caller, which must close it. */
  RequestBody takeBody() {
    RequestBody taken = body;
    body = RequestBody.EMPTY;
    chunkReader.discardRest();
    return taken;
  }

  @Override
  public void received(InboundMessage message) {
    try (message) {
      if (!disconnected) {
        read(message.bytes());
      }
    } catch (MalformedMessageException e) {
      LOG.warn(
          "Disconnecting a client at {}, which {}",
          ErrorText.address(connection.remoteAddress()),
          e.getMessage());
      refuse(Status.PROTOCOL_ERROR, "says that this client " + e.messageWithRemedy());
    } catch (RequestBodyPool.FullException e) {
      refuse(Status.LIMIT_REACHED, String.valueOf(e.getMessage()));
    } catch (UncheckedIOException e) {
      // A spill file failed. The client will retry, and reports this notice if it times out.
      LOG.warn("Disconnecting a client, since the server {}", e.getMessage());
      sendNotice(String.valueOf(e.getMessage()));
      connection.close();
      end(CloseReason.BROKEN);
    }
  }

  private void read(ByteBuf bytes) {
    if (ChunkedMessageAssembler.startsMessage(bytes)) {
      WireReader in = new WireReader(bytes);
      ClientRequest header = ClientRequest.read(in);
      if (header instanceof ClientRequest.Confirm confirm) {
        if (shard == null || in.readLong() != 0 || bytes.isReadable()) {
          throw new MalformedMessageException("sent a confirmation with a body or with no tensor");
        }
        confirmedSerial = confirm.serial();
        server.scheduleAdvance(shard);
        return;
      }
      if (!isIdle()) {
        throw new MalformedMessageException("sent a request before the last was answered");
      }
      if (header instanceof ClientRequest.Open openRequest
          && !environment.trust().allowsRank(key(), openRequest.rank())) {
        refuse(
            Status.MISMATCH,
            "does not allow the key %s as rank %d; set its RANK, or correct its rank= in the"
                + " allow-list",
            key(),
            openRequest.rank());
        return;
      }
      long size = in.readLong();
      long maxBytes = server.maxBodyBytes(this, header);
      if (size < 0 || size > maxBytes) {
        throw new MalformedMessageException(
            String.format(Locale.ROOT, "announced %d bytes where the limit is %d", size, maxBytes));
      }
      body = size == 0 ? RequestBody.EMPTY : server.bodyPool.allocate(size);
      request = header;
      chunkReader.begin(size, body::write);
    }
    if (chunkReader.append(bytes) && request != null) {
      sinceNs = environment.nowNs();
      lastNotice = "";
      server.onRequest(this, request);
    }
  }

  void answer(Answer answer) {
    answer(new ReplyStream(answer));
  }

  /**
   * Queues a reply. Nothing is sent before the next {@link #sendAvailable}, by which time the
   * changes that it reports are durable.
   */
  void answer(ReplyStream reply) {
    takeBody().close();
    request = null;
    replyStream = reply;
    server.onReplyQueued(this);
  }

  /** Sends as much of the reply as the connection accepts, and returns whether nothing is left. */
  boolean sendAvailable() {
    if (disconnected || replyStream == null) {
      return true;
    }
    boolean done = replyStream.sendAvailable(connection, environment);
    connection.flush();
    if (done) {
      replyStream = null;
      sinceNs = environment.nowNs();
    }
    return done;
  }

  /** Tells the client what its request is waiting for, unless that has not changed. */
  void sendNotice(String detail) {
    if (!detail.equals(lastNotice) && connection.isWritable()) {
      lastNotice = detail;
      sendText(Status.WAITING, detail);
    }
  }

  private void sendText(Status status, String detail) {
    new ChunkedMessage(Answer.of(status)::write, ServerMessageBodies.of(detail))
        .sendNext(connection, environment);
    connection.flush();
  }

  /** Sends an error at once, and closes the connection. */
  void refuse(Status status, String detail) {
    if (!disconnected) {
      sendText(status, detail);
      connection.close();
      end(CloseReason.GOODBYE);
    }
  }

  @SuppressWarnings("AnnotateFormatMethod") // The annotation is not worth a dependency.
  void refuse(Status status, String format, Object... values) {
    refuse(status, String.format(Locale.ROOT, format, values));
  }

  /** Whether the body is empty or holds a range's values in fp32. If not, refuses the client. */
  boolean checkValuesSize(ServerShardRange range) {
    boolean fits = body.size() == 0 || body.size() == range.bytes();
    if (!fits) {
      refuse(Status.PROTOCOL_ERROR, "got %d bytes for a range of %d", body.size(), range.bytes());
    }
    return fits;
  }

  /** Aborts the connection as a network failure would, so that a live client redials. */
  void abort() {
    connection.abort();
    end(CloseReason.BROKEN);
  }

  @Override
  public void closed(CloseReason closeReason, String reason) {
    if (closeReason == CloseReason.DROPPED && !disconnected) {
      LOG.warn("A client at {} {}", ErrorText.address(connection.remoteAddress()), reason);
    }
    end(closeReason);
  }

  private void end(CloseReason closeReason) {
    if (!disconnected) {
      disconnected = true;
      request = null;
      replyStream = null;
      takeBody().close();
      server.onDisconnected(this, closeReason);
    }
  }
}
