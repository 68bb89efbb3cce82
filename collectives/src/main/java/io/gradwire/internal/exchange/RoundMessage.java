package io.gradwire.internal.exchange;

import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.transport.internal.InboundMessage;
import io.netty.buffer.ByteBuf;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/**
 * A message of a round, little-endian. The link fills in the count.
 *
 * <pre>
 * 0      1       2       4      8       16
 * | kind | phase | count | view | round | body |
 *
 * 1 OPEN:     | signature u64 | spec epoch u32 | status u8 | weight f64 | effective weight f64 |
 *             | frame bytes u64 |
 * 2 DATA:     | offset u64 | bytes |
 * 3 EXPLAIN:  | length u32 | an encoded {@link CallSignature} |
 * </pre>
 *
 * The phase of an OPEN message holds its yield level. In a large dense round, an OPEN message may
 * end with a {@link BandwidthSample}.
 */
public record RoundMessage(int view, long round, Body body) {
  public static final int HEADER_BYTES = 16;

  private static final int OPEN = 1;
  private static final int EXPLAIN = 3;

  /**
   * A correct peer has at most an OPEN and an EXPLAIN message queued for each of two rounds or
   * views.
   */
  private static final int MAX_QUEUED_CONTROL = 16;

  /** The part of a message after the header. */
  public sealed interface Body permits Open, DataMessage, Explain {}

  /**
   * The first message that a member sends to every other in each round. If two members' calls
   * differ, the one with the higher yield level leaves the group and the other continues. At equal
   * levels both fail.
   *
   * @param specEpoch the number of the compression settings that a reducer uses in this round, and
   *     0 in other calls
   */
  record Open(
      long signatureHash,
      int specEpoch,
      int yieldLevel,
      RoundContributionMetadata contribution,
      @Nullable BandwidthSample sample)
      implements Body {
    boolean matches(CallSignature call) {
      return signatureHash == call.hash() && specEpoch == call.specEpoch();
    }
  }

  /** The fields behind a hash, sent only after a mismatch so that the error can name both sides. */
  record Explain(CallSignature call) implements Body {}

  /** Whether a message with this first byte is a round message. */
  public static boolean isKind(int kind) {
    return kind >= OPEN && kind <= EXPLAIN;
  }

  public static ByteBuf writeHeader(ByteBuf out, int kind, int phase, int view, long round) {
    return out.writeByte(kind).writeByte(phase).writeShortLE(0).writeIntLE(view).writeLongLE(round);
  }

  /**
   * Encodes an OPEN or EXPLAIN message. {@link RoundSender#sendData} writes DATA messages in place.
   */
  void write(ByteBuf out) {
    if (body instanceof Open open) {
      writeHeader(out, OPEN, open.yieldLevel, view, round);
      open.contribution.write(out.writeLongLE(open.signatureHash).writeIntLE(open.specEpoch));
      if (open.sample != null) {
        open.sample.write(out);
      }
    } else if (body instanceof Explain explain) {
      WireReader.writeBytes(writeHeader(out, EXPLAIN, 0, view, round), explain.call.encode());
    }
  }

  /**
   * Parses a message and takes ownership of the input: a DATA body keeps it, and otherwise it is
   * closed.
   */
  public static RoundMessage read(InboundMessage inbound) {
    Body body = null;
    try {
      WireReader in = new WireReader(inbound.bytes());
      int kind = in.readU8();
      int phase = in.readU8();
      in.skip(2);
      int view = in.readInt();
      long round = in.readLong();
      body =
          switch (kind) {
            case OPEN ->
                new Open(
                    in.readLong(),
                    in.readInt(),
                    phase,
                    RoundContributionMetadata.read(in),
                    in.hasMore() ? BandwidthSample.read(in) : null);
            case DataMessage.KIND -> new DataMessage(phase, in.readLong(), inbound);
            case EXPLAIN -> new Explain(CallSignature.decode(in.readBytes()));
            default -> throw new MalformedMessageException("sent an unknown kind of message");
          };
      return new RoundMessage(view, round, body);
    } finally {
      if (!(body instanceof DataMessage)) {
        inbound.close();
      }
    }
  }

  /**
   * Adds this message to a queue. Flow control bounds the queued DATA messages, so only the others
   * need a limit here.
   */
  public void enqueueIn(Queue<RoundMessage> queue) {
    if (!(body instanceof DataMessage)
        && queue.size() >= MAX_QUEUED_CONTROL
        && queue.stream().filter(other -> !(other.body instanceof DataMessage)).count()
            >= MAX_QUEUED_CONTROL) {
      throw new MalformedMessageException("sent too many messages for rounds that have not begun");
    }
    queue.add(this);
  }

  public void discard() {
    if (body instanceof DataMessage dataMessage) {
      dataMessage.close();
    }
  }
}
