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
 * 1 OPEN:     | signature u64 | status u8 | weight f64 | share f64 | frame bytes u64 |
 * 2 DATA:     | offset u64 | bytes |
 * 3 EXPLAIN:  | count u32 | facts, each a text |
 * </pre>
 *
 * An opening's phase is its deference. In a large dense round it may end with a {@link Reading}.
 */
public record Message(int view, long round, Body body) {
  public static final int HEADER_BYTES = 16;

  private static final int OPEN = 1;
  private static final int EXPLAIN = 3;

  /** An honest peer has an opening and an explanation waiting, for each of two rounds or views. */
  private static final int MAX_WAITING = 16;

  /** What follows the header. */
  public sealed interface Body permits Open, Chunk, Explain {}

  /**
   * A member's first message of each round, to every other. Of two whose calls differ, the one of
   * greater deference leaves and the other goes on; equals both fail.
   */
  record Open(long signature, int deference, Offer offer, @Nullable Reading reading)
      implements Body {}

  /** The facts behind a signature, sent only once signatures have differed. */
  record Explain(List<String> facts) implements Body {}

  /** Whether a message that starts with this byte belongs to a round. */
  public static boolean isKind(int kind) {
    return kind >= OPEN && kind <= EXPLAIN;
  }

  public static ByteBuf header(ByteBuf out, int kind, int phase, int view, long round) {
    return out.writeByte(kind).writeByte(phase).writeShortLE(0).writeIntLE(view).writeLongLE(round);
  }

  /** Encodes anything but a chunk, which is written in place. */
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

  /** Takes over the parcel: a chunk keeps it, and anything else closes it. */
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

  /** Joins a queue. Chunks hold on to their sender's window, and the rest need this limit. */
  public void waitIn(Queue<Message> queue) {
    if (!(body instanceof Chunk)
        && queue.size() >= MAX_WAITING
        && queue.stream().filter(other -> !(other.body instanceof Chunk)).count() >= MAX_WAITING) {
      throw new MalformedException("opened rounds that nobody has come to");
    }
    queue.add(this);
  }

  public void discard() {
    if (body instanceof Chunk chunk) {
      chunk.close();
    }
  }
}
