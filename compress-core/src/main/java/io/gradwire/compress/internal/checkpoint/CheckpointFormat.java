package io.gradwire.compress.internal.checkpoint;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;

/**
 * The checkpoint file format, shared by the writer and the reader. Numbers are little-endian. A
 * name is a u16 length followed by UTF-8.
 *
 * <pre>
 * | "GRADCKPT" | version u32 | size u64 | entries u32 | kind name | entry... | SHA-256 |
 *
 * entry: | name | type u8 | value bytes u64 | value |
 * </pre>
 */
final class CheckpointFormat {
  static final int VERSION = 1;
  static final int MAGIC_BYTES = 8;
  static final int VERSION_END = MAGIC_BYTES + Integer.BYTES;
  static final int HEADER_BYTES = VERSION_END + Long.BYTES + Integer.BYTES;
  static final int TYPE_AND_LENGTH_BYTES = 1 + Long.BYTES;
  static final int DIGEST_BYTES = 32;

  static final int MAX_ENTRIES = 1 << 20;
  static final int MAX_NAME_BYTES = 0xffff;

  /** Tensors are copied and checksummed in chunks of this size, which fit in the CPU cache. */
  static final int CHUNK_BYTES = 1 << 16;

  private CheckpointFormat() {}

  static byte[] magic() {
    return "GRADCKPT".getBytes(US_ASCII);
  }

  static ByteBuffer buffer(int bytes) {
    return ByteBuffer.allocate(bytes).order(ByteOrder.LITTLE_ENDIAN);
  }

  static MessageDigest digest() {
    try {
      return MessageDigest.getInstance("SHA-256");
    } catch (NoSuchAlgorithmException e) {
      throw new IllegalStateException("this JVM lacks SHA-256, which every JVM must have", e);
    }
  }
}
