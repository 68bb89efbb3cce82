package io.gradwire.internal.exchange;

import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.transport.internal.Parcel;
import io.netty.buffer.ByteBuf;
import java.util.List;

/**
 * A message between members, little-endian.
 *
 * <pre>
 * 0      1       2     4      8       16
 * | kind | phase | 0 0 | view | round | body |
 *
 * 1 OPEN:     | signature u64 | status u8 | weight f64 | share f64 | frame bytes u64 |
 * 2 DATA:     | offset u64 | bytes |
 * 3 EXPLAIN:  | count u32 | facts, each a text |
 * 4 ABORT:    | mismatch u8 | text |
 * </pre>
 */
record Message(int view, long round, Body body) {
  static final int HEADER_BYTES = 16;

  /** What follows the header. */
  sealed interface Body permits Open, Chunk, Explain, Abort {}

  /** A member's first message of each round, to every other. */
  record Open(long signature, Offer offer) implements Body {}

  /** The facts behind a signature, sent only once signatures have differed. */
  record Explain(List<String> facts) implements Body {}

  /** The sender leaves the group, and says why, so that the others can name the first cause. */
  record Abort(boolean mismatch, String reason) implements Body {}

  static ByteBuf header(ByteBuf out, int kind, int phase, int view, long round) {
    return out.writeByte(kind).writeByte(phase).writeShortLE(0).writeIntLE(view).writeLongLE(round);
  }

  /** Encodes anything but a chunk, which is written in place. */
  void write(ByteBuf out) {
    if (body instanceof Open open) {
      open.offer.write(header(out, 1, 0, view, round).writeLongLE(open.signature));
    } else if (body instanceof Explain explain) {
      header(out, 3, 0, view, round).writeIntLE(explain.facts.size());
      explain.facts.forEach(fact -> Fields.writeText(out, fact));
    } else if (body instanceof Abort abort) {
      Fields.writeText(header(out, 4, 0, view, round).writeBoolean(abort.mismatch), abort.reason);
    }
  }

  /** Takes over the parcel: a chunk keeps it, and anything else closes it. */
  static Message read(Parcel parcel) {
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
            case 1 -> new Open(in.i64(), Offer.read(in));
            case Chunk.KIND -> new Chunk(phase, in.i64(), parcel);
            case 3 -> new Explain(in.list(in::text));
            case 4 -> new Abort(in.u8() != 0, in.text());
            default -> throw new MalformedException("sent an unknown kind of message");
          };
      return new Message(view, round, body);
    } finally {
      if (!(body instanceof Chunk)) {
        parcel.close();
      }
    }
  }

  void discard() {
    if (body instanceof Chunk chunk) {
      chunk.close();
    }
  }
}
