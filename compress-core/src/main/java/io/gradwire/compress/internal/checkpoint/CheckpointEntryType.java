package io.gradwire.compress.internal.checkpoint;

import io.gradwire.compress.DataType;
import java.util.Arrays;
import java.util.Optional;

/**
 * The type of a checkpoint entry, with its code in the file and the sizes that its value may have.
 */
enum CheckpointEntryType {
  NUMBER(1, "a number", Long.BYTES, Long.BYTES),
  TEXT(2, "a text", 1, 1 << 26),
  BYTES(3, "bytes", 1, Integer.MAX_VALUE - 8),
  FLOAT32(4, "a FLOAT32 tensor", 4, Long.MAX_VALUE),
  FLOAT16(5, "a FLOAT16 tensor", 2, Long.MAX_VALUE),
  BFLOAT16(6, "a BFLOAT16 tensor", 2, Long.MAX_VALUE);

  final byte code;
  final String description;
  final long maxBytes;
  private final int unitBytes;

  CheckpointEntryType(int code, String description, int unitBytes, long maxBytes) {
    this.code = (byte) code;
    this.description = description;
    this.unitBytes = unitBytes;
    this.maxBytes = maxBytes;
  }

  static CheckpointEntryType of(DataType type) {
    return switch (type) {
      case FLOAT32 -> FLOAT32;
      case FLOAT16 -> FLOAT16;
      case BFLOAT16 -> BFLOAT16;
    };
  }

  static Optional<CheckpointEntryType> withCode(byte code) {
    return Arrays.stream(values()).filter(type -> type.code == code).findAny();
  }

  boolean allowsSize(long bytes) {
    return bytes >= (this == NUMBER ? Long.BYTES : 0)
        && bytes <= maxBytes
        && bytes % unitBytes == 0;
  }
}
