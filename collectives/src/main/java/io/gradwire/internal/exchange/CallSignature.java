package io.gradwire.internal.exchange;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * What all members must agree on in a collective call, such as its name, tensor length and codec.
 * It is a list of {@link SignatureField}s, each with its values, which are numbers or texts. A
 * round sends only their hash, unless two hashes differ. The list is immutable and linked, so a
 * reducer builds its long list once and appends to it in each round.
 *
 * <p>Parameter servers store the hash of a model's description, so the hash function must not
 * change. It is FNV-1a. The encoded form is a sequence of entries, little-endian:
 *
 * <pre>
 * entry: | key u8 | hash of the entries so far u64 | count u32 | values |
 * value: | 0 u8 | number i64 |  or  | 1 u8 | text |
 * </pre>
 */
public final class CallSignature {
  private static final long FNV_OFFSET = 0xcbf29ce484222325L;
  private static final long FNV_PRIME = 0x100000001b3L;
  private static final int NUMBER = 0;
  private static final int TEXT = 1;
  private static final int EMPTY_ENTRY_BYTES = 1 + Long.BYTES + Integer.BYTES;

  /** Leaves room for the header of the message that carries a signature. */
  private static final int MAX_BYTES = 250_000;

  /**
   * One field of the list.
   *
   * @param values each a {@link Long} or a {@link String}
   * @param hash covers this entry and all before it
   * @param hint follows the field's remedy in an error
   */
  private record Entry(
      @Nullable Entry previous, SignatureField field, List<Object> values, long hash, String hint) {
    static Entry after(@Nullable Entry previous, SignatureField field, Object... arguments) {
      List<Object> values = new ArrayList<>(arguments.length);
      long hash = mix(previous == null ? FNV_OFFSET : previous.hash, field.key);
      for (Object argument : arguments) {
        Object value = toValue(argument);
        values.add(value);
        hash =
            value instanceof Long number ? mixNumber(hash, number) : mixText(hash, (String) value);
      }
      return new Entry(previous, field, values, hash, "");
    }

    static Entry read(@Nullable Entry previous, WireReader in) {
      SignatureField field = SignatureField.withKey(in.readU8());
      long hash = in.readLong();
      List<Object> values =
          in.readList(() -> in.readU8() == NUMBER ? in.readLong() : in.readText());
      return new Entry(previous, field, values, hash, "");
    }

    void write(ByteBuf out) {
      out.writeByte(field.key).writeLongLE(hash);
      WireReader.writeList(out, values, value -> writeValue(out, value));
    }

    String phrase() {
      return field.phrase(values);
    }
  }

  private final String title;
  private final Entry last;
  private final int specEpoch;
  private final boolean leavesOnMismatch;

  private CallSignature(String title, Entry last, int specEpoch, boolean leavesOnMismatch) {
    this.title = title;
    this.last = last;
    this.specEpoch = specEpoch;
    this.leavesOnMismatch = leavesOnMismatch;
  }

  /**
   * Starts a signature. The title is the call's name, such as {@code barrier}. It is hashed, and
   * begins the round's error messages.
   */
  public static CallSignature of(String title) {
    return new CallSignature(title, Entry.after(null, SignatureField.CALL, title), 0, false);
  }

  /**
   * Starts the signature of a call whose caller leaves the group if another member makes a
   * different call. The other members then see a lost worker instead of a mismatch.
   */
  public static CallSignature leavingOnMismatch(String title) {
    return new CallSignature(title, of(title).last, 0, true);
  }

  /**
   * Returns a signature with one more field. A value is a whole number, a string, a boolean, an
   * enum constant or a {@link Compression}.
   */
  public CallSignature with(SignatureField field, Object... values) {
    return endingIn(Entry.after(last, field, values));
  }

  /** Returns a signature that also covers a tensor's length and type. */
  public CallSignature with(Tensor tensor) {
    return with(SignatureField.TENSOR, tensor.length(), tensor.dataType());
  }

  /** Returns a signature that also covers the length and type of each rank's tensor. */
  public CallSignature withLengths(List<? extends Tensor> tensorsByRank) {
    CallSignature signature = this;
    for (int rank = 0; rank < tensorsByRank.size(); rank++) {
      Tensor tensor = tensorsByRank.get(rank);
      signature =
          signature.with(SignatureField.PART_OF_RANK, tensor.length(), tensor.dataType(), rank);
    }
    return signature;
  }

  /** Returns a signature that also covers a layout's parts. */
  public CallSignature with(Layout layout) {
    CallSignature signature = this;
    for (Layout.Part part : layout.parts()) {
      signature =
          signature.with(
              part.columnMajor() ? SignatureField.COLUMN_MAJOR_PART : SignatureField.LAYOUT_PART,
              part.name(),
              part.shape().toString(),
              part.kind().name().toLowerCase(Locale.ROOT));
    }
    return signature.with(SignatureField.LAYOUT_END);
  }

  /** Appends a text to the last field's remedy in this worker's errors. It is not hashed. */
  public CallSignature withHint(String hint) {
    return endingIn(new Entry(last.previous, last.field, last.values, last.hash, hint));
  }

  /** Sets the round's spec epoch, which {@link RoundMessage.Open} carries beside the hash. */
  public CallSignature inSpecEpoch(int epoch) {
    return new CallSignature(title, last, epoch, leavesOnMismatch);
  }

  private CallSignature endingIn(Entry entry) {
    return new CallSignature(title, entry, specEpoch, leavesOnMismatch);
  }

  public String title() {
    return title;
  }

  public long hash() {
    return last.hash;
  }

  int specEpoch() {
    return specEpoch;
  }

  boolean leavesOnMismatch() {
    return leavesOnMismatch;
  }

  private static Object toValue(Object argument) {
    if (argument instanceof Integer || argument instanceof Long) {
      return ((Number) argument).longValue();
    } else if (argument instanceof Enum<?> constant) {
      return constant.name();
    } else if (argument instanceof String
        || argument instanceof Boolean
        || argument instanceof Compression) {
      return argument.toString();
    }
    throw new IllegalArgumentException("a signature cannot hold a " + argument.getClass());
  }

  private static long mix(long hash, long unit) {
    return (hash ^ unit) * FNV_PRIME;
  }

  private static long mixNumber(long hash, long number) {
    long mixed = mix(hash, NUMBER);
    for (int shift = 0; shift < Long.SIZE; shift += Byte.SIZE) {
      mixed = mix(mixed, (number >>> shift) & 0xff);
    }
    return mixed;
  }

  private static long mixText(long hash, String text) {
    long mixed = mixNumber(mix(hash, TEXT), text.length());
    for (int i = 0; i < text.length(); i++) {
      mixed = mix(mixed, text.charAt(i));
    }
    return mixed;
  }

  private static void writeValue(ByteBuf out, Object value) {
    if (value instanceof String text) {
      int length = Math.min(text.length(), SignatureField.MAX_TEXT_CHARS);
      WireReader.writeText(out.writeByte(TEXT), text.substring(0, length));
    } else {
      out.writeByte(NUMBER).writeLongLE((Long) value);
    }
  }

  /** Encodes as many fields as fit in a message between members. */
  public byte[] encode() {
    return encode(MAX_BYTES);
  }

  /** Encodes as many fields as fit in {@code maxBytes}. The hash still covers all of them. */
  public byte[] encode(int maxBytes) {
    return WireReader.encode(
        out -> {
          for (Entry entry : entries()) {
            int start = out.writerIndex();
            entry.write(out);
            if (out.writerIndex() > maxBytes - EMPTY_ENTRY_BYTES) {
              out.writerIndex(start);
              new Entry(null, SignatureField.OMITTED, List.of(), hash(), "").write(out);
              return;
            }
          }
        });
  }

  /**
   * Reads a peer's signature, in order to compare it with another.
   *
   * @throws MalformedMessageException if {@link #encode} cannot have written the bytes
   */
  public static CallSignature decode(byte[] bytes) {
    WireReader in = WireReader.of(bytes);
    Entry entry = Entry.read(null, in);
    if (entry.field != SignatureField.CALL || entry.values.size() != 1) {
      throw new MalformedMessageException("sent a signature that names no call");
    }
    String title = entry.values.get(0).toString();
    while (in.hasMore()) {
      entry = Entry.read(entry, in);
    }
    return new CallSignature(title, entry, 0, false);
  }

  /** Puts the fields into words, as many as fit in a message. */
  public List<String> phrases() {
    List<String> phrases = new ArrayList<>();
    int bytes = 0;
    for (Entry entry : entries()) {
      String phrase = entry.phrase();
      bytes += Integer.BYTES + phrase.getBytes(UTF_8).length;
      if (bytes <= MAX_BYTES) {
        phrases.add(phrase);
      }
    }
    return phrases;
  }

  /** Describes the first difference from a signature with another hash, and gives the remedy. */
  public String describeDifference(String ourName, String theirName, CallSignature other) {
    List<Entry> ours = entries();
    List<Entry> theirs = other.entries();
    int at = 0;
    while (at < Math.min(ours.size(), theirs.size()) && ours.get(at).hash == theirs.get(at).hash) {
      at++;
    }
    if (isOmitted(ours, at) || isOmitted(theirs, at)) {
      return String.format(
          Locale.ROOT,
          "%s and %s differ beyond the first %d details of the call %s; %s",
          ourName,
          theirName,
          at,
          title,
          SignatureField.OMITTED.remedy);
    }
    Entry differing = at < ours.size() ? ours.get(at) : theirs.get(Math.min(at, theirs.size() - 1));
    return String.format(
        Locale.ROOT,
        "%s has %s, but %s has %s; %s%s",
        ourName,
        phraseAt(ours, at),
        theirName,
        phraseAt(theirs, at),
        differing.field.remedy,
        differing.hint);
  }

  private static boolean isOmitted(List<Entry> entries, int at) {
    return at < entries.size() && entries.get(at).field == SignatureField.OMITTED;
  }

  private static String phraseAt(List<Entry> entries, int at) {
    return at < entries.size() ? entries.get(at).phrase() : "no such thing";
  }

  private List<Entry> entries() {
    Deque<Entry> entries = new ArrayDeque<>();
    for (Entry entry = last; entry != null; entry = entry.previous) {
      entries.addFirst(entry);
    }
    return List.copyOf(entries);
  }
}
