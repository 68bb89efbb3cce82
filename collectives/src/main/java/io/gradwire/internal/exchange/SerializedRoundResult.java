package io.gradwire.internal.exchange;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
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
public final class SerializedRoundResult implements Frame {
  private static final int ADDEND_HEADER_BYTES = 20;

  private final List<List<ExchangePayload.Addend>> chunks;
  private final NavigableMap<Long, Frame> byOffset = new TreeMap<>();
  private long size;

  SerializedRoundResult(List<List<ExchangePayload.Addend>> chunks) {
    this.chunks = chunks;
  }

  /** Returns an upper bound on the size, given the total bytes of one rank's addends. */
  public static long maxBytes(long chunks, long addendBytes, int worldSize) {
    return chunks * Integer.BYTES + worldSize * (addendBytes + chunks * ADDEND_HEADER_BYTES);
  }

  @Override
  public long size() {
    for (int i = size == 0 ? 0 : chunks.size(); i < chunks.size(); i++) {
      List<ExchangePayload.Addend> addends = chunks.get(i);
      append(
          Frame.of(
              WireReader.encode(
                  out ->
                      WireReader.writeList(
                          out,
                          addends,
                          addend ->
                              out.writeDoubleLE(addend.effectiveWeight())
                                  .writeIntLE(addend.contributors())
                                  .writeLongLE(addend.frame().size())))));
      addends.forEach(addend -> append(addend.frame()));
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
  public static void deliver(RoundResult result, ExchangePayload payload) {
    if (result.format() != RoundResult.Format.CHUNKS) {
      throw result.mismatchError();
    }
    Frame frame = result.parts().get(0);
    AddendReader reader = new AddendReader(frame);
    List<ChunkRoute> routes = payload.routes(GroupTopology.flat(result.ranks()));
    payload.onAllOpened(result.contributions());
    try {
      for (int i = 0; i < routes.size(); i++) {
        payload.deliver(
            routes.get(i).chunk(),
            frame instanceof SerializedRoundResult local
                ? local.chunks.get(i)
                : reader.next(result.ranks().size()));
      }
    } catch (MalformedMessageException | CorruptAddendException e) {
      throw result.mismatchError();
    }
  }

  private static final class AddendReader {
    private final Frame frame;
    private final List<PagedFrame> buffers = new ArrayList<>();
    private long position;

    AddendReader(Frame frame) {
      this.frame = frame;
    }

    /** Reads the addends of the next chunk. They are valid until the next call. */
    List<ExchangePayload.Addend> next(int members) {
      int count = readFields(Integer.BYTES).readInt();
      require(count >= 0 && count <= members);
      WireReader headers = readFields(count * ADDEND_HEADER_BYTES);
      List<ExchangePayload.Addend> addends = new ArrayList<>();
      for (int i = 0; i < count; i++) {
        double effectiveWeight = Double.longBitsToDouble(headers.readLong());
        int contributors = headers.readInt();
        long bytes = headers.readLong();
        require(
            effectiveWeight > 0
                && Double.isFinite(effectiveWeight)
                && contributors > 0
                && contributors <= members);
        require(bytes >= 0 && bytes <= frame.size() - position);
        if (buffers.size() == i) {
          buffers.add(new PagedFrame());
        }
        buffers.get(i).copyFrom(frame, position, bytes);
        position += bytes;
        addends.add(new ExchangePayload.Addend(buffers.get(i), effectiveWeight, contributors));
      }
      return addends;
    }

    private WireReader readFields(int bytes) {
      require(bytes <= frame.size() - position);
      byte[] copy = new byte[bytes];
      frame.read(position, ByteBuffer.wrap(copy));
      position += bytes;
      return WireReader.of(copy);
    }

    private static void require(boolean valid) {
      if (!valid) {
        throw new MalformedMessageException("forwarded a result with malformed chunks");
      }
    }
  }
}
