package io.gradwire.compress.internal.codec.elementwise;

import static io.gradwire.compress.internal.frame.CodecFrameHeader.TYPES;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.StatelessCodec;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;
import net.jpountz.lz4.LZ4Compressor;
import net.jpountz.lz4.LZ4Exception;
import net.jpountz.lz4.LZ4Factory;
import net.jpountz.lz4.LZ4SafeDecompressor;
import org.jspecify.annotations.Nullable;

/**
 * The lossless codec {@code lz4}. Each chunk of elements is split into byte planes, lowest byte
 * first. A plane is stored as a 32-bit size and an LZ4 block, or uncompressed if that size equals
 * the chunk's length. A final byte gives the data type. If this would not save space, the range is
 * encoded by {@link RawCodec}.
 */
final class Lz4Codec implements StatelessCodec {
  private static final int CHUNK_LENGTH = 1 << 18;

  /** The final bytes 0 and 1 are reserved for raw encodings. */
  private static final int FIRST_TAG = 2;

  // The pure Java implementation checks bounds, so no native code or Unsafe reads a peer's bytes.
  private final LZ4Compressor compressor = LZ4Factory.safeInstance().fastCompressor();
  private final LZ4SafeDecompressor decompressor = LZ4Factory.safeInstance().safeDecompressor();

  private final Kernels kernels;
  private final RawCodec raw;
  private final byte[] word = new byte[Integer.BYTES];
  private final ByteBuffer size = ByteBuffer.wrap(word).order(ByteOrder.LITTLE_ENDIAN);

  /** One chunk of decoded elements for each addend of a sum. */
  private final List<byte[]> elements = new ArrayList<>();

  private byte[] plane = new byte[0];
  private byte[] block = new byte[0];

  Lz4Codec(Kernels kernels) {
    this.kernels = kernels;
    raw = new RawCodec(kernels);
  }

  @Override
  public int blockLength() {
    return 1;
  }

  @Override
  public boolean isLossless() {
    return true;
  }

  @Override
  public long maxBytes(long length, DataType type) {
    return raw.maxBytes(length, type);
  }

  private void reserve(long length) {
    if (plane.length < Math.min(CHUNK_LENGTH, length)) {
      plane = new byte[(int) Math.min(CHUNK_LENGTH, length)];
      block = new byte[compressor.maxCompressedLength(plane.length)];
      elements.clear();
    }
  }

  private byte[] elements(int addend) {
    while (elements.size() <= addend) {
      elements.add(new byte[plane.length * Float.BYTES]);
    }
    return elements.get(addend);
  }

  private static Tensor view(byte[] bytes, int count, DataType type) {
    return Tensor.wrap(
        ByteBuffer.wrap(bytes, 0, count * type.bytes()).order(ByteOrder.LITTLE_ENDIAN), type);
  }

  @Override
  public long write(
      Tensor x, float scale, @Nullable Tensor residual, long counter, PagedFrame out, long at) {
    long written = scale == 1 && x.length() > 0 ? tryCompress(x, out, at) : -1;
    return written >= 0 ? written : raw.write(x, scale, null, counter, out, at);
  }

  /** Returns the encoded size, or -1 as soon as it is clear that the raw encoding is no larger. */
  private long tryCompress(Tensor x, PagedFrame out, long start) {
    reserve(x.length());
    DataType type = x.dataType();
    int width = type.bytes();
    long limit = start + maxBytes(x.length(), type) - 1;
    long at = start;
    byte[] bytes = elements(0);
    for (long index = 0; index < x.length(); index += CHUNK_LENGTH) {
      int count = (int) Math.min(CHUNK_LENGTH, x.length() - index);
      kernels.copy(x.slice(index, count), view(bytes, count, type));
      for (int p = 0; p < width; p++) {
        gather(bytes, p, width, plane, count);
        int storedBytes =
            Math.min(count, compressor.compress(plane, 0, count, block, 0, block.length));
        if (at + Integer.BYTES + storedBytes >= limit) {
          return -1;
        }
        size.putInt(0, storedBytes);
        out.write(at, word, Integer.BYTES);
        out.write(at + Integer.BYTES, storedBytes < count ? block : plane, storedBytes);
        at += Integer.BYTES + storedBytes;
      }
    }
    word[0] = (byte) (FIRST_TAG + TYPES.indexOf(type));
    out.write(at, word, 1);
    return at + 1 - start;
  }

  private static void gather(byte[] bytes, int first, int width, byte[] plane, int count) {
    for (int i = 0; i < count; i++) {
      plane[i] = bytes[first + i * width];
    }
  }

  private static void scatter(byte[] plane, int count, byte[] bytes, int first, int width) {
    for (int i = 0; i < count; i++) {
      bytes[first + i * width] = plane[i];
    }
  }

  /** Decompresses every block, which is the only way to validate it. */
  @Override
  public void validate(FrameSlice encoded, long length, boolean finite) {
    if (raw.isRawEncoding(encoded, length)) {
      return;
    }
    int tag = encoded.lastByte() - FIRST_TAG;
    if (tag < 0 || tag >= TYPES.size() || encoded.size() >= maxBytes(length, TYPES.get(tag))) {
      throw encoded.invalidEncoding(length);
    }
    Reader reader = new Reader(encoded, length);
    for (long index = 0; index < length; index += CHUNK_LENGTH) {
      for (int p = 0; p < TYPES.get(tag).bytes(); p++) {
        reader.nextPlane((int) Math.min(CHUNK_LENGTH, length - index));
      }
    }
    if (reader.remaining() != 0) {
      throw encoded.invalidEncoding(length);
    }
  }

  @Override
  public void sum(List<FrameSlice> addends, SumCoefficients coefficients, Tensor out) {
    List<Reader> readers =
        addends.stream().map(encoded -> new Reader(encoded, out.length())).toList();
    for (long index = 0; index < out.length(); index += CHUNK_LENGTH) {
      int count = (int) Math.min(CHUNK_LENGTH, out.length() - index);
      List<Tensor> chunks = new ArrayList<>();
      for (Reader reader : readers) {
        chunks.add(reader.nextChunk(index, count, chunks.size()));
      }
      kernels.sum(chunks, coefficients, out.slice(index, count));
    }
  }

  @Override
  public void read(FrameSlice encoded, Tensor out) {
    Reader reader = new Reader(encoded, out.length());
    for (long index = 0; index < out.length(); index += CHUNK_LENGTH) {
      int count = (int) Math.min(CHUNK_LENGTH, out.length() - index);
      kernels.copy(reader.nextChunk(index, count, 0), out.slice(index, count));
    }
  }

  /** Decodes one encoded range, chunk by chunk. */
  private final class Reader {
    private final FrameSlice encoded;
    private final long length;
    private final @Nullable Tensor unpacked;
    private long at;

    Reader(FrameSlice encoded, long length) {
      this.encoded = encoded;
      this.length = length;
      unpacked = raw.isRawEncoding(encoded, length) ? raw.view(encoded, length) : null;
      reserve(length);
    }

    long remaining() {
      return encoded.size() - 1 - at;
    }

    Tensor nextChunk(long index, int count, int addend) {
      if (unpacked != null) {
        return unpacked.slice(index, count);
      }
      DataType type = TYPES.get(encoded.lastByte() - FIRST_TAG);
      byte[] bytes = elements(addend);
      for (int p = 0; p < type.bytes(); p++) {
        nextPlane(count);
        scatter(plane, count, bytes, p, type.bytes());
      }
      return view(bytes, count, type);
    }

    void nextPlane(int count) {
      if (remaining() < Integer.BYTES) {
        throw encoded.invalidEncoding(length);
      }
      encoded.frame().read(encoded.offset() + at, word, Integer.BYTES);
      at += Integer.BYTES;
      int storedBytes = size.getInt(0);
      if (storedBytes < 1 || storedBytes > count || storedBytes > remaining()) {
        throw encoded.invalidEncoding(length);
      }
      encoded.frame().read(encoded.offset() + at, storedBytes < count ? block : plane, storedBytes);
      at += storedBytes;
      if (storedBytes < count) {
        decompress(storedBytes, count);
      }
    }

    private void decompress(int storedBytes, int count) {
      try {
        if (decompressor.decompress(block, 0, storedBytes, plane, 0, count) != count) {
          throw encoded.invalidEncoding(length);
        }
      } catch (LZ4Exception | IndexOutOfBoundsException e) {
        throw new CorruptFrameException("an LZ4 block is damaged: " + e.getMessage());
      }
    }
  }
}
