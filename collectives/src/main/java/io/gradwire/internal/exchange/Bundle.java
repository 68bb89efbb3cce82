package io.gradwire.internal.exchange;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.codec.CorruptTermException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Objects;
import java.util.TreeMap;

/**
 * The chunks of a round's result as one frame, for a member that missed them. It refers to the
 * addends and copies nothing until it is read. For each chunk in route order, little-endian:
 *
 * <pre>
 * | addends u32 | for each: effective weight f64 | contributors u32 | size u64 | their bytes |
 * </pre>
 */
public final class Bundle implements Frame {
  private static final int TERM_BYTES = 20;

  private final List<List<Cargo.Term>> pieces;
  private final NavigableMap<Long, Frame> byOffset = new TreeMap<>();
  private long size;

  Bundle(List<List<Cargo.Term>> pieces) {
    this.pieces = pieces;
  }

  /** Returns an upper bound on the size, given the total bytes of one rank's addends. */
  public static long maxBytes(long pieces, long termBytes, int worldSize) {
    return pieces * Integer.BYTES + worldSize * (termBytes + pieces * TERM_BYTES);
  }

  @Override
  public long size() {
    for (int i = size == 0 ? 0 : pieces.size(); i < pieces.size(); i++) {
      List<Cargo.Term> terms = pieces.get(i);
      append(
          Frame.of(
              Fields.encode(
                  out ->
                      Fields.writeList(
                          out,
                          terms,
                          term ->
                              out.writeDoubleLE(term.share())
                                  .writeIntLE(term.count())
                                  .writeLongLE(term.frame().size())))));
      terms.forEach(term -> append(term.frame()));
    }
    return size;
  }

  private void append(Frame frame) {
    byOffset.put(size, frame);
    size += frame.size();
  }

  @Override
  public void read(long offset, ByteBuffer to) {
    Objects.checkFromIndexSize(offset, to.remaining(), size());
    for (long at = offset; to.hasRemaining(); ) {
      Map.Entry<Long, Frame> part = requireNonNull(byOffset.floorEntry(at));
      int count = (int) Math.min(to.remaining(), part.getKey() + part.getValue().size() - at);
      part.getValue().read(at - part.getKey(), to.slice(to.position(), count));
      to.position(to.position() + count);
      at += count;
    }
  }

  /** Delivers every chunk of a result to the payload, in order. */
  public static void deliver(Result result, Cargo cargo) {
    if (result.form() != Result.Form.PIECES) {
      throw result.misfit();
    }
    Frame frame = result.parts().get(0);
    Reader reader = new Reader(frame);
    List<Route> routes = cargo.routes(Seating.flat(result.ranks()));
    cargo.agreed(result.offers());
    try {
      for (int i = 0; i < routes.size(); i++) {
        cargo.deliver(
            routes.get(i).piece(),
            frame instanceof Bundle own ? own.pieces.get(i) : reader.next(result.ranks().size()));
      }
    } catch (MalformedException | CorruptTermException e) {
      throw result.misfit();
    }
  }

  private static final class Reader {
    private final Frame frame;
    private final List<PagedFrame> room = new ArrayList<>();
    private long at;

    Reader(Frame frame) {
      this.frame = frame;
    }

    /** Reads the addends of the next chunk. They are valid until the next call. */
    List<Cargo.Term> next(int members) {
      int count = fields(Integer.BYTES).i32();
      require(count >= 0 && count <= members);
      Fields heads = fields(count * TERM_BYTES);
      List<Cargo.Term> terms = new ArrayList<>();
      for (int i = 0; i < count; i++) {
        double share = Double.longBitsToDouble(heads.i64());
        int contributors = heads.i32();
        long bytes = heads.i64();
        require(share > 0 && Double.isFinite(share) && contributors > 0 && contributors <= members);
        require(bytes >= 0 && bytes <= frame.size() - at);
        if (room.size() == i) {
          room.add(new PagedFrame());
        }
        room.get(i).copyFrom(frame, at, bytes);
        at += bytes;
        terms.add(new Cargo.Term(room.get(i), share, contributors));
      }
      return terms;
    }

    private Fields fields(int bytes) {
      require(bytes <= frame.size() - at);
      byte[] copy = new byte[bytes];
      frame.read(at, ByteBuffer.wrap(copy));
      at += bytes;
      return Fields.of(copy);
    }

    private static void require(boolean sound) {
      if (!sound) {
        throw new MalformedException("forwarded a result with malformed chunks");
      }
    }
  }
}
