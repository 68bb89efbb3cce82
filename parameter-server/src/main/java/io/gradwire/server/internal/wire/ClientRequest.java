package io.gradwire.server.internal.wire;

import static io.gradwire.server.internal.wire.ServerWireFields.readCount;
import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.Frame;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.settings.ServerTrainingSettings;
import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.server.internal.config.ServerTensorDescriptor;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.transport.internal.ErrorText;
import io.netty.buffer.ByteBuf;

/**
 * The header of a message from a client to a server. The server responds with one or more {@link
 * ServerReply replies}, of which the last is a {@link ServerReply.Answer}.
 *
 * <p>The first byte is the type:
 *
 * <pre>
 *  1 Open            | name text | index u32 | count u32 | rank u32 | tensorId u64 | creates bool |
 *                    | deferNs u64 | seenVersion i64 | versionBeforePush i64 |
 *  2 Delete          | name text | tensorId u64 |
 *  3 Assign          | updates u64 | restoreId u64 |
 *  4 Register        | started bool | clock u64 |
 *  5 AwaitStart      | workers u32 | minWorkers u32 |
 *  6 Unregister
 *  7 Leave
 *  8 Push            | serial u64 | clock u64 | contribution | rate f32 | metadata | pullSpec |
 *  9 Pull            | clock u64 | pullSpec |
 * 10 PutBlob         | version u64 | snapshot bool |
 * 11 GetBlob         | version i64 | blocksRounds bool |
 * 12 Confirm         | serial u64 |
 * 13 SaveResidual
 * 14 RestoreResidual | version u64 |
 * 15 Abort           | updates u64 | reason text |
 * </pre>
 */
public sealed interface ClientRequest {
  void write(ByteBuf out);

  default ChunkedMessage toMessage() {
    return toMessage(ServerMessageBodies.NONE);
  }

  default ChunkedMessage toMessage(Frame body) {
    return new ChunkedMessage(this::write, body);
  }

  /**
   * Opens a tensor, as the first request on a connection. Its body is the tensor's descriptor, or
   * is empty if the tensor must already exist.
   *
   * @param tensorId distinguishes this tensor from an earlier one with the same name; 0 until the
   *     client knows it
   * @param creates whether the server may ask for initial values if it does not have the tensor
   * @param deferNs how long the server should first wait for another client to create the tensor
   * @param seenVersion the newest version that this server has reported to the client
   * @param versionBeforePush the version seen before a push that is still unanswered, or {@link
   *     PullSpec#NO_VERSION}
   */
  record Open(
      String name,
      int index,
      int count,
      int rank,
      long tensorId,
      boolean creates,
      long deferNs,
      long seenVersion,
      long versionBeforePush)
      implements ClientRequest {
    @Override
    public void write(ByteBuf out) {
      WireReader.writeText(out.writeByte(1), name);
      out.writeIntLE(index)
          .writeIntLE(count)
          .writeIntLE(rank)
          .writeLongLE(tensorId)
          .writeBoolean(creates)
          .writeLongLE(deferNs)
          .writeLongLE(seenVersion)
          .writeLongLE(versionBeforePush);
    }

    private static Open read(WireReader in) {
      Open open =
          new Open(
              new String(in.readBytes(), UTF_8),
              in.readInt(),
              in.readInt(),
              in.readInt(),
              in.readLong(),
              in.readBoolean(),
              readCount(in),
              in.readLong(),
              in.readLong());
      ServerWireFields.require(
          ServerTensorDescriptor.isValidName(open.name)
              && open.index >= 0
              && open.index < open.count
              && open.count <= ServerTrainingSettings.MAX_COUNT
              && open.rank >= 0);
      return open;
    }
  }

  /**
   * Deletes a tensor if it has this ID, so that a repeated or late request cannot delete a later
   * tensor with the same name. It is sent instead of an {@link Open}. The answer has the ID that
   * the server found, or 0.
   *
   * @param tensorId 0 only queries the ID
   */
  record Delete(String name, long tensorId) implements ClientRequest {
    @Override
    public void write(ByteBuf out) {
      WireReader.writeText(out.writeByte(2), name);
      out.writeLongLE(tensorId);
    }
  }

  /**
   * Sets a new tensor's values or overwrites those of an open one, and clears the server's residual
   * and optimizer state. Its body is fp32, or is empty for zeros.
   *
   * @param updates the value from which the update count continues
   * @param restoreId the first server's version when the client decided to overwrite. A server
   *     overwrites only for an ID above all earlier ones, so that a repeated or late request undoes
   *     no push.
   */
  record Assign(long updates, long restoreId) implements ClientRequest {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(3).writeLongLE(updates).writeLongLE(restoreId);
    }
  }

  /**
   * Makes the client a member, which the other members wait for.
   *
   * @param started whether the client is past the {@linkplain AwaitStart start barrier}
   * @param clock the earliest round that the client may push in
   */
  record Register(boolean started, long clock) implements ClientRequest {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(4).writeBoolean(started).writeLongLE(clock);
    }
  }

  /**
   * Waits at the start barrier until {@code workers} clients have arrived, or until {@code
   * minWorkers} have and the peer timeout has passed. If there are active members already, the
   * client joins them without waiting.
   */
  record AwaitStart(int workers, int minWorkers) implements ClientRequest {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(5).writeIntLE(workers).writeIntLE(minWorkers);
    }
  }

  /** Ends the client's membership. */
  record Unregister() implements ClientRequest {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(6);
    }
  }

  /**
   * Tells the server that the client has closed the tensor, and that its row can be removed. It
   * gets no answer.
   */
  record Leave() implements ClientRequest {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(7);
    }
  }

  /**
   * Pushes an update. Its body is the compressed frame, or is empty if the push does not
   * contribute.
   *
   * @param serial numbers the client's pushes from 1, so that a resent push is applied only once
   * @param clock under sync, the round that the push is for; otherwise the version that it was
   *     computed on, plus the client's own updates since
   */
  record Push(
      long serial,
      long clock,
      RoundContributionMetadata contribution,
      float rate,
      PushMetadata metadata,
      PullSpec pullSpec)
      implements ClientRequest {
    @Override
    public void write(ByteBuf out) {
      contribution.write(out.writeByte(8).writeLongLE(serial).writeLongLE(clock));
      metadata.write(out.writeFloatLE(rate));
      pullSpec.write(out);
    }

    private static Push read(WireReader in) {
      Push push =
          new Push(
              ServerWireFields.readAtLeast(1, in),
              readCount(in),
              RoundContributionMetadata.read(in),
              Float.intBitsToFloat(in.readInt()),
              PushMetadata.read(in),
              PullSpec.read(in));
      ServerWireFields.require(
          UpdateRuleSpec.isRate(push.rate)
              && !(push.metadata.isBarrier() && push.contribution.contributes()));
      return push;
    }
  }

  /**
   * Pulls the tensor. A member under sync is answered once the rounds before {@code clock} have
   * completed, and skips those that it has not pushed in.
   */
  record Pull(long clock, PullSpec pullSpec) implements ClientRequest {
    @Override
    public void write(ByteBuf out) {
      pullSpec.write(out.writeByte(9).writeLongLE(clock));
    }
  }

  /**
   * Stores its body as a blob that other clients can {@linkplain GetBlob fetch}.
   *
   * @param version the tensor's version when the blob was made
   * @param snapshot whether the blob is the snapshot that a joiner needs
   */
  record PutBlob(long version, boolean snapshot) implements ClientRequest {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(10).writeLongLE(version).writeBoolean(snapshot);
    }
  }

  /**
   * Fetches the blob that a member has stored.
   *
   * @param version the blob's version, or {@link PullSpec#NO_VERSION} to have the server ask a
   *     member for a snapshot
   * @param blocksRounds whether the rounds must wait for this client from that snapshot on
   */
  record GetBlob(long version, boolean blocksRounds) implements ClientRequest {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(11).writeLongLE(version).writeBoolean(blocksRounds);
    }
  }

  /**
   * Under ssp, tells the first server that the other servers have applied the client's pushes up to
   * this serial. It gets no answer, and may be sent while another request is pending.
   */
  record Confirm(long serial) implements ClientRequest {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(12).writeLongLE(serial);
    }
  }

  /** Fetches the residual of the server's pull codec, as a blob. */
  record SaveResidual() implements ClientRequest {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(13);
    }
  }

  /**
   * Replaces the residual of the server's pull codec with the request's body.
   *
   * @param version the only version at which the request takes effect, so that a late request
   *     undoes no round
   */
  record RestoreResidual(long version) implements ClientRequest {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(14).writeLongLE(version);
    }
  }

  /**
   * Has the first server refuse all clients that the tensor has now, with a mismatch.
   *
   * @param updates it does so only if the tensor has fewer than these at its next push
   * @param reason is cut to {@link #MAX_REASON_CHARS}
   */
  record Abort(long updates, String reason) implements ClientRequest {
    /** They fit in an answer's phrase. */
    private static final int MAX_REASON_CHARS = 2000;

    public Abort {
      reason =
          ErrorText.printable(reason.substring(0, Math.min(reason.length(), MAX_REASON_CHARS)));
    }

    @Override
    public void write(ByteBuf out) {
      WireReader.writeText(out.writeByte(15).writeLongLE(updates), reason);
    }
  }

  static ClientRequest read(WireReader in) {
    return switch (in.readU8()) {
      case 1 -> Open.read(in);
      case 2 -> new Delete(new String(in.readBytes(), UTF_8), in.readLong());
      case 3 -> new Assign(readCount(in), readCount(in));
      case 4 -> new Register(in.readBoolean(), readCount(in));
      case 5 -> new AwaitStart(in.readInt(), in.readInt());
      case 6 -> new Unregister();
      case 7 -> new Leave();
      case 8 -> Push.read(in);
      case 9 -> new Pull(readCount(in), PullSpec.read(in));
      case 10 -> new PutBlob(readCount(in), in.readBoolean());
      case 11 ->
          new GetBlob(ServerWireFields.readAtLeast(PullSpec.NO_VERSION, in), in.readBoolean());
      case 12 -> new Confirm(ServerWireFields.readAtLeast(1, in));
      case 13 -> new SaveResidual();
      case 14 -> new RestoreResidual(readCount(in));
      case 15 -> new Abort(in.readLong(), in.readText());
      default -> throw new MalformedMessageException("sent an unknown request");
    };
  }
}
