package io.gradwire.compress.internal.checkpoint;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;
import java.security.MessageDigest;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;

/** Verifies a checkpoint's untrusted bytes and locates its entries for {@link Checkpoint}. Anyone can compute a valid checksum, so the structure is checked in full as well. */
@SuppressWarnings("ByteBufferBackingArray") // CheckpointFormat.buffer allocates on the heap.
final class Index {
  /** The type and byte range of an entry's value. */
  record Entry(EntryType type, long position, long bytes) {}

  private final Source source;
  private final long end;
  private long position = Format.HEADER_BYTES;

  private Index(Source source) {
    this.source = source;
    end = source.size() - Format.DIGEST_BYTES;
  }

  static Map<String, Entry> read(Source source, String kind) {
    Index index = new Index(source);
    int count = index.checkHeader();
    index.checkDigest();
    String found = index.name();
    if (!found.equals(kind)) {
      throw source.refusal(
          String.format(
              Locale.ROOT,
              "it is a checkpoint of a %.40s, not of a %s; restore it with what saved it",
              found,
              kind));
    }
    return index.entries(count);
  }

  /** Returns the entry count from the header. Checks the version first, because a newer format may change everything after it. */
  private int checkHeader() {
    long size = source.size();
    ByteBuffer header = source.read(0, (int) Math.min(size, Format.HEADER_BYTES));
    int compared = (int) Math.min(size, Format.MAGIC_BYTES);
    if (!Arrays.equals(header.array(), 0, compared, Format.magic(), 0, compared)) {
      throw source.refusal("it is not a gradwire checkpoint; name a file that gradwire saved");
    }
    if (size >= Format.VERSION_END) {
      long version = Integer.toUnsignedLong(header.getInt(Format.MAGIC_BYTES));
      if (version > Format.VERSION) {
        throw source.refusal(
            String.format(
                Locale.ROOT,
                "the checkpoint is too new: it has format version %d and this library reads up to"
                    + " %d; upgrade gradwire",
                version,
                Format.VERSION));
      }
      if (version == 0) {
        throw source.damaged("its format version is 0");
      }
    }
    if (end < Format.HEADER_BYTES) {
      throw source.damaged("it has only " + size + " bytes");
    }
    long stated = header.position(Format.VERSION_END).getLong();
    if (stated != size) {
      throw source.damaged(
          String.format(
              Locale.ROOT,
              "it has %d bytes and should have %s",
              size,
              Long.toUnsignedString(stated)));
    }
    return header.getInt();
  }

  private void checkDigest() {
    MessageDigest digest = Format.digest();
    byte[] piece = new byte[(int) Math.min(end, Format.PIECE_BYTES)];
    for (long at = 0; at < end; at += piece.length) {
      int count = (int) Math.min(piece.length, end - at);
      source.read(at, piece, count);
      digest.update(piece, 0, count);
    }
    if (!MessageDigest.isEqual(digest.digest(), source.read(end, Format.DIGEST_BYTES).array())) {
      throw source.damaged("its checksum does not match");
    }
  }

  private Map<String, Entry> entries(int count) {
    if (count < 0 || count > Format.MAX_ENTRIES) {
      throw source.damaged("it claims " + Integer.toUnsignedString(count) + " entries");
    }
    Map<String, Entry> entries = new LinkedHashMap<>();
    for (int i = 0; i < count; i++) {
      String name = name();
      if (entries.put(name, entry(name)) != null) {
        throw source.damaged(
            String.format(Locale.ROOT, "the entry \"%.200s\" is there twice", name));
      }
    }
    if (position != end) {
      throw source.damaged((end - position) + " bytes follow its last entry");
    }
    return entries;
  }

  private Entry entry(String name) {
    ByteBuffer head = next(Format.TYPE_AND_LENGTH_BYTES);
    EntryType type = EntryType.withCode(head.get()).orElse(null);
    long bytes = head.getLong();
    if (type == null || !type.allows(bytes)) {
      throw source.damaged(
          String.format(Locale.ROOT, "the entry \"%.200s\" has an impossible type or size", name));
    }
    return new Entry(type, skip(bytes), bytes);
  }

  private String name() {
    return decode(source, next(Short.toUnsignedInt(next(Short.BYTES).getShort())));
  }

  private ByteBuffer next(int bytes) {
    return source.read(skip(bytes), bytes);
  }

  /** Skips bytes, and returns the position at which they start. */
  private long skip(long bytes) {
    if (bytes > end - position) {
      throw source.damaged("an entry runs past its end");
    }
    position += bytes;
    return position - bytes;
  }

  static String decode(Source source, ByteBuffer utf8) {
    try {
      return UTF_8.newDecoder().decode(utf8).toString();
    } catch (CharacterCodingException e) {
      throw source.damaged("a name or a text is not UTF-8");
    }
  }
}
