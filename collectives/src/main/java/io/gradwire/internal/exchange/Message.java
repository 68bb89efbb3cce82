package io.gradwire.internal.exchange;

import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.transport.internal.Parcel;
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
 * end with a {@link Reading}.
 */
public record Message(int view, long round, Body body) {
  public static final int HEADER_BYTES = 16;

  private static final int OPEN = 1;
  private static final int EXPLAIN = 3;

  /** A correct peer has at most an OPEN and an EXPLAIN message queued for each of two rounds or views. */
  private static final int MAX_WAITING = 16;

  /** The part of a message after the header. */
  public sealed interface Body permits Open, Chunk, Explain {}

  /** The first message that a member sends to every other in each round. If two members' calls differ, the one with the higher yield level leaves the group and the other continues. At equal levels both fail. */
  record Open(long signature, int deference, Offer offer, @Nullable Reading reading)
      implements Body {}

  /** The facts behind a signature, sent only after a mismatch so that the error can name both sides. */
  record Explain(List<String> facts) implements Body {}

  /** Whether a message with this first byte is a round message. */
  public static boolean isKind(int kind) {
    return kind >= OPEN && kind <= EXPLAIN;
  }

  public static ByteBuf header(ByteBuf out, int kind, int phase, int view, long round) {
    return out.writeByte(kind).writeByte(phase).writeShortLE(0).writeIntLE(view).writeLongLE(round);
  }

  /** Encodes an OPEN or EXPLAIN message. {@link Sender#chunk} writes DATA messages in place. */
  void write(ByteBuf out) {
    if (body instanceof Open open) {
      open.offer.write(header(out, OPEN, open.deference, view, round).writeLongLE(open.signature));
      if (open.reading != null) {
        open.reading.write(out);
      }
    } else if (body instanceof Explain explain) {
      Fields.writeList(
          header(out, EXPLAIN, 0, view, round), explain.facts, fact -> Fields.writeText(out, fact));
    }
  }

  /** Parses a message and takes ownership of the input: a DATA body keeps it, and otherwise it is closed. */
  public static Message read(Parcel parcel) {
    Body body = null;
    try {
      Fields in = new Fields(parcel.bytes());
      int kind = in.u8();
      int phase = in.u8();
      in.skip(2);
      int view = in.i32();
      long round = in.i64();
      body =
          switch (kind) {
            case OPEN ->
                new Open(in.i64(), phase, Offer.read(in), in.hasMore() ? Reading.read(in) : null);
            case Chunk.KIND -> new Chunk(phase, in.i64(), parcel);
            case EXPLAIN -> new Explain(in.list(in::text));
            default -> throw new MalformedException("sent an unknown kind of message");
          };
      return new Message(view, round, body);
    } finally {
      if (!(body instanceof Chunk)) {
        parcel.close();
      }
    }
  }

  /** Adds this message to a queue. Flow control bounds the queued DATA messages, so only the others need a limit here. */
  public void waitIn(Queue<Message> queue) {
    if (!(body instanceof Chunk)
        && queue.size() >= MAX_WAITING
        && queue.stream().filter(other -> !(other.body instanceof Chunk)).count() >= MAX_WAITING) {
      throw new MalformedException("sent too many messages for rounds that have not begun");
    }
    queue.add(this);
  }

  public void discard() {
    if (body instanceof Chunk chunk) {
      chunk.close();
    }
  }
}
