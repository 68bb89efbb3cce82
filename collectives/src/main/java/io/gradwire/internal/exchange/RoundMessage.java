package io.gradwire.internal.exchange;

import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.transport.internal.InboundMessage;
import io.netty.buffer.ByteBuf;
import java.util.List;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/**
 * A message of a round, little-endian. The link fills in the count.
 *
 * <pre>
 * 0      1       2       4      8       16
 * | kind | phase | count | view | round | body |
 *
 * 1 OPEN:     | signature u64 | status u8 | weight f64 | effective weight f64 | frame bytes u64 |
 * 2 DATA:     | offset u64 | bytes |
 * 3 EXPLAIN:  | count u32 | facts, each a text |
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
   */
  record Open(
      long signatureHash,
      int yieldLevel,
      RoundContribution contribution,
      @Nullable BandwidthSample sample)
      implements Body {}

  /**
   * The facts behind a signature, sent only after a mismatch so that the error can name both sides.
   */
  record Explain(List<String> facts) implements Body {}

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
      open.contribution.write(
          writeHeader(out, OPEN, open.yieldLevel, view, round).writeLongLE(open.signatureHash));
      if (open.sample != null) {
        open.sample.write(out);
      }
    } else if (body instanceof Explain explain) {
      WireReader.writeList(
          writeHeader(out, EXPLAIN, 0, view, round),
          explain.facts,
          fact -> WireReader.writeText(out, fact));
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
                    phase,
                    RoundContribution.read(in),
                    in.hasMore() ? BandwidthSample.read(in) : null);
            case DataMessage.KIND -> new DataMessage(phase, in.readLong(), inbound);
            case EXPLAIN -> new Explain(in.readList(in::readText));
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
