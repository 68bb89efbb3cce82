package io.gradwire.compress.internal.checkpoint;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;
import java.security.MessageDigest;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;

/**
 * Verifies a checkpoint's untrusted bytes and locates its entries for {@link
 * CheckpointEntryReader}. Anyone can compute a valid checksum, so the structure is checked in full
 * as well.
 */
@SuppressWarnings("ByteBufferBackingArray") // CheckpointFormat.buffer allocates on the heap.
final class CheckpointIndex {
  /** The type and byte range of an entry's value. */
  record Entry(CheckpointEntryType type, long position, long bytes) {}

  private final CheckpointByteSource input;
  private final long end;
  private long position = CheckpointFormat.HEADER_BYTES;

  private CheckpointIndex(CheckpointByteSource input) {
    this.input = input;
    end = input.size() - CheckpointFormat.DIGEST_BYTES;
  }

  static Map<String, Entry> read(CheckpointByteSource input, String kind) {
    CheckpointIndex index = new CheckpointIndex(input);
    int count = index.checkHeader();
    index.checkDigest();
    String found = index.readName();
    if (!found.equals(kind)) {
      throw input.error(
          String.format(
              Locale.ROOT,
              "it is a checkpoint of a %.40s, not of a %s; restore it with what saved it",
              found,
              kind));
    }
    return index.readEntries(count);
  }

  /**
   * Returns the entry count from the header. Checks the version first, because a newer format may
   * change everything after it.
   */
  private int checkHeader() {
    long size = input.size();
    ByteBuffer header = input.read(0, (int) Math.min(size, CheckpointFormat.HEADER_BYTES));
    int compared = (int) Math.min(size, CheckpointFormat.MAGIC_BYTES);
    if (!Arrays.equals(header.array(), 0, compared, CheckpointFormat.magic(), 0, compared)) {
      throw input.error("it is not a gradwire checkpoint; name a file that gradwire saved");
    }
    if (size >= CheckpointFormat.VERSION_END) {
      long version = Integer.toUnsignedLong(header.getInt(CheckpointFormat.MAGIC_BYTES));
      if (version > CheckpointFormat.VERSION) {
        throw input.error(
            String.format(
                Locale.ROOT,
                "the checkpoint is too new: it has format version %d and this library reads up to"
                    + " %d; upgrade gradwire",
                version,
                CheckpointFormat.VERSION));
      }
      if (version == 0) {
        throw input.damagedError("its format version is 0");
      }
    }
    if (end < CheckpointFormat.HEADER_BYTES) {
      throw input.damagedError("it has only " + size + " bytes");
    }
    long stated = header.position(CheckpointFormat.VERSION_END).getLong();
    if (stated != size) {
      throw input.damagedError(
          "it has %d bytes and should have %s", size, Long.toUnsignedString(stated));
    }
    return header.getInt();
  }

  private void checkDigest() {
    MessageDigest digest = CheckpointFormat.digest();
    byte[] chunk = new byte[(int) Math.min(end, CheckpointFormat.CHUNK_BYTES)];
    for (long at = 0; at < end; at += chunk.length) {
      int count = (int) Math.min(chunk.length, end - at);
      input.read(at, chunk, count);
      digest.update(chunk, 0, count);
    }
    if (!MessageDigest.isEqual(
        digest.digest(), input.read(end, CheckpointFormat.DIGEST_BYTES).array())) {
      throw input.damagedError("its checksum does not match");
    }
  }

  private Map<String, Entry> readEntries(int count) {
    if (count < 0 || count > CheckpointFormat.MAX_ENTRIES) {
      throw input.damagedError("it claims " + Integer.toUnsignedString(count) + " entries");
    }
    Map<String, Entry> entries = new LinkedHashMap<>();
    for (int i = 0; i < count; i++) {
      String name = readName();
      if (entries.put(name, readEntry(name)) != null) {
        throw input.damagedError("the entry \"%.200s\" is there twice", name);
      }
    }
    if (position != end) {
      throw input.damagedError((end - position) + " bytes follow its last entry");
    }
    return entries;
  }

  private Entry readEntry(String name) {
    ByteBuffer head = readBytes(CheckpointFormat.TYPE_AND_LENGTH_BYTES);
    CheckpointEntryType type = CheckpointEntryType.withCode(head.get()).orElse(null);
    long bytes = head.getLong();
    if (type == null || !type.allowsSize(bytes)) {
      throw input.damagedError("the entry \"%.200s\" has an impossible type or size", name);
    }
    return new Entry(type, skip(bytes), bytes);
  }

  private String readName() {
    return decode(input, readBytes(Short.toUnsignedInt(readBytes(Short.BYTES).getShort())));
  }

  private ByteBuffer readBytes(int bytes) {
    return input.read(skip(bytes), bytes);
  }

  /** Skips bytes, and returns the position at which they start. */
  private long skip(long bytes) {
    if (bytes > end - position) {
      throw input.damagedError("an entry runs past its end");
    }
    position += bytes;
    return position - bytes;
  }

  static String decode(CheckpointByteSource input, ByteBuffer utf8) {
    try {
      return UTF_8.newDecoder().decode(utf8).toString();
    } catch (CharacterCodingException e) {
      throw input.damagedError("a name or a text is not UTF-8");
    }
  }
}
