package io.gradwire.compress.internal.frame;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.Locale;
import java.util.zip.CRC32C;

/**
 * The start of every frame, little-endian.
 *
 * <pre>
 * 0         1      2        4             8               16
 * | version | type | 0  0   | fingerprint | density, fp64 |
 * </pre>
 *
 * @param type the type of a dense payload; a sparse one decodes to fp32
 * @param density the share of elements that this step selects, which fixes each section's k
 */
public record CodecFrameHeader(DataType type, double density) {
  public static final int BYTES = 16;

  /** The element types, indexed by their code in frames and messages. Add new ones at the end. */
  public static final List<DataType> TYPES =
      List.of(DataType.FLOAT32, DataType.FLOAT16, DataType.BFLOAT16);

  private static final int VERSION = 1;

  /** A checksum of the spec and the layout, by which a reader detects a frame made with others. */
  public static int fingerprint(String spec, Layout layout) {
    CRC32C crc = new CRC32C();
    crc.update((spec + "\n" + layout).getBytes(UTF_8));
    return (int) crc.getValue();
  }

  public void write(PagedFrame frame, int fingerprint) {
    ByteBuffer bytes = ByteBuffer.allocate(BYTES).order(ByteOrder.LITTLE_ENDIAN);
    bytes.put((byte) VERSION).put((byte) TYPES.indexOf(type)).putShort((short) 0);
    frame.write(0, bytes.putInt(fingerprint).putDouble(density).flip());
  }

  public static CodecFrameHeader read(PagedFrame frame, int fingerprint) {
    if (frame.size() < BYTES) {
      throw new CorruptFrameException("the frame is cut off after " + frame.size() + " bytes");
    }
    ByteBuffer bytes = ByteBuffer.allocate(BYTES).order(ByteOrder.LITTLE_ENDIAN);
    frame.read(0, bytes);
    int version = Byte.toUnsignedInt(bytes.get(0));
    if (version != VERSION) {
      throw new CorruptFrameException(
          String.format(
              Locale.ROOT,
              "the frame has format version %d and this library reads version %d; it is damaged, or"
                  + " from a newer gradwire",
              version,
              VERSION));
    }
    if (bytes.getInt(4) != fingerprint) {
      throw new CorruptFrameException(
          "the frame was made with another compression or layout; give both ends the same ones");
    }
    int type = Byte.toUnsignedInt(bytes.get(1));
    double density = bytes.getDouble(8);
    if (type >= TYPES.size() || bytes.getShort(2) != 0 || !(density > 0 && density <= 1)) {
      throw new CorruptFrameException("the frame's header is damaged");
    }
    return new CodecFrameHeader(TYPES.get(type), density);
  }
}
