package io.gradwire.server.internal.config;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.transport.internal.ErrorText;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.stream.Stream;

/**
 * A tensor's layout and options, which must be the same on all its clients and servers.
 *
 * <pre>
 * | list of parts: name bytes, kind enum, columnMajor bool, list of sizes u64 |
 * | pushes text | pulls text | consistency text | rule text | extraSettings: list of text |
 * | extraSettingsHash u64, if there is one |
 * </pre>
 *
 * @param extraSettings descriptions of any further settings that the clients must agree on
 * @param extraSettingsHash the hash of those settings' values. If two descriptors have one, it is
 *     compared in place of the descriptions, whose wording may change.
 */
public record ServerTensorDescriptor(
    Layout layout,
    Compression pushes,
    Compression pulls,
    ConsistencyMode consistency,
    UpdateRuleSpec rule,
    List<String> extraSettings,
    OptionalLong extraSettingsHash) {
  public static final int MAX_BYTES = 4 << 20;
  public static final int MAX_NAME_CHARS = 200;

  /** Limits a tensor's length so that its sizes in bytes cannot overflow. */
  private static final long MAX_LENGTH = 1L << 48;

  /**
   * The copies of a range that a server may need: the values, the update, a decoded push, the pull
   * codec's residual and frame, and the delta log.
   */
  private static final int COPIES = 8;

  /** The approximate memory that one part takes in layouts and codecs. */
  private static final int PART_BYTES = 1024;

  /** Begins the last extra setting that the first release stored, a hash of the others' wording. */
  private static final String WORDING_HASH = "details with the hash ";

  public ServerTensorDescriptor {
    extraSettings = List.copyOf(extraSettings);
    ServerCodecs.requireSupported(pushes);
    pulls = ServerCodecs.forPulls(pulls);
    if (layout.length() > MAX_LENGTH) {
      throw new IllegalArgumentException(
          "the layout has "
              + layout.length()
              + " elements, and a server's tensor at most 2^48; split it");
    }
    if (pushes.name().equals("dgc")
        && (rule.kind() == UpdateRuleSpec.Kind.MOMENTUM
            || rule.kind() == UpdateRuleSpec.Kind.ADAM)) {
      throw new IllegalArgumentException(
          "dgc applies momentum itself, so the rule "
              + rule
              + " would apply it twice; use the rule sgd, or push with topk");
    }
  }

  /** Creates a descriptor whose extra settings, if it has any, are compared by their wording. */
  public ServerTensorDescriptor(
      Layout layout,
      Compression pushes,
      Compression pulls,
      ConsistencyMode consistency,
      UpdateRuleSpec rule,
      List<String> extraSettings) {
    this(layout, pushes, pulls, consistency, rule, extraSettings, OptionalLong.empty());
  }

  /** Returns the name, or throws if it is not a valid tensor name. */
  public static String requireName(String name) {
    if (!isValidName(name)) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "\"%.300s\" cannot name a tensor; use 1 to %d characters, none of them a control"
                  + " character",
              ErrorText.printable(name),
              MAX_NAME_CHARS));
    }
    return name;
  }

  public static boolean isValidName(String name) {
    return !name.isEmpty()
        && name.length() <= MAX_NAME_CHARS
        && name.matches("\\P{Cntrl}*")
        && UTF_8.newEncoder().canEncode(name);
  }

  /**
   * Whether the tensor is <em>averaging-only</em>: under {@code sync} with the rule {@code mean},
   * its value is just the last round's mean, so the server holds no weights.
   */
  public boolean isAveragingOnly() {
    return consistency.isSync() && rule.kind() == UpdateRuleSpec.Kind.MEAN;
  }

  /**
   * Whether pulls are uncompressed. A delta is then no smaller than the values, so every pull sends
   * all values.
   */
  public boolean isAlwaysPulledInFull() {
    return !isAveragingOnly() && pulls.name().equals("none") && pulls.toString().equals("none");
  }

  /** The most memory that a server needs for one range of the tensor. */
  public long memoryFootprint(ServerShardRange range) {
    return (COPIES + rule.kind().stateCopies) * range.bytes()
        + (1 << 20)
        + (long) PART_BYTES * (layout.parts().size() + extraSettings.size());
  }

  /** The size limit for a blob of worker state, such as a model with its optimizer's state. */
  public long maxBlobBytes() {
    return 8 * Float.BYTES * layout.length() + MAX_BYTES;
  }

  /** Describes the first difference from a client's descriptor, if there is one. */
  public Optional<String> differenceFrom(ServerTensorDescriptor theirs) {
    boolean byHash = extraSettingsHash.isPresent() && theirs.extraSettingsHash.isPresent();
    boolean sameHash = byHash && extraSettingsHash.equals(theirs.extraSettingsHash);
    List<String> ours = describeSettings(extraSettings);
    List<String> others = theirs.describeSettings(sameHash ? extraSettings : theirs.extraSettings);
    int at = Arrays.mismatch(ours.toArray(), others.toArray());
    if (at >= 0) {
      return Optional.of(
          String.format(
              Locale.ROOT, "has %.300s, but this worker has %.300s", ours.get(at), others.get(at)));
    }
    return byHash && !sameHash
        ? Optional.of("differs from this worker in a setting that is too long to show")
        : Optional.empty();
  }

  /**
   * Lists the settings for comparison. The end markers ensure that one list is never a proper
   * prefix of another.
   */
  private List<String> describeSettings(List<String> extras) {
    List<String> settings = new ArrayList<>();
    settings.add("the consistency " + consistency);
    settings.add("the rule " + rule);
    settings.add("pushes as " + pushes);
    settings.add("pulls as " + pulls);
    layout.parts().forEach(part -> settings.add("the part " + part));
    settings.add("no more parts");
    extras.forEach(setting -> settings.add(setting + " "));
    settings.add("nothing more.");
    return settings;
  }

  public byte[] encode() {
    byte[] bytes =
        WireReader.encode(
            out -> {
              WireReader.writeList(
                  out,
                  layout.parts(),
                  part -> {
                    WireReader.writeBytes(out, part.name().getBytes(UTF_8));
                    out.writeByte(List.of(Layout.Kind.values()).indexOf(part.kind()))
                        .writeBoolean(part.columnMajor());
                    WireReader.writeList(out, part.shape(), out::writeLongLE);
                  });
              Stream.of(pushes, pulls, consistency, rule)
                  .forEach(spec -> WireReader.writeText(out, spec.toString()));
              WireReader.writeList(
                  out, extraSettings, setting -> WireReader.writeText(out, setting));
              extraSettingsHash.ifPresent(out::writeLongLE);
            });
    if (bytes.length > MAX_BYTES) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the layout's names and shapes take %d bytes, and a server takes %d; join small"
                  + " parts",
              bytes.length,
              MAX_BYTES));
    }
    return bytes;
  }

  /**
   * Reads what {@link #encode} wrote.
   *
   * @throws IllegalArgumentException if it names what is unknown here, such as a codec that is not
   *     on the class path
   */
  public static ServerTensorDescriptor decode(byte[] bytes) {
    WireReader in = WireReader.of(bytes);
    Layout.Builder parts = Layout.builder();
    for (int left = in.readInt(); left > 0; left--) {
      String name = new String(in.readBytes(), UTF_8);
      Layout.Kind kind = in.readOrdinal(Layout.Kind.values());
      boolean columnMajor = in.readBoolean();
      long[] shape = in.readList(in::readLong).stream().mapToLong(Long::longValue).toArray();
      if (columnMajor) {
        parts.addColumnMajor(name, kind, shape);
      } else {
        parts.add(name, kind, shape);
      }
    }
    return new ServerTensorDescriptor(
        parts.build(),
        Compression.parse(in.readText()),
        Compression.parse(in.readText()),
        ConsistencyMode.parse(in.readText()),
        UpdateRuleSpec.parse(in.readText()),
        in.readList(in::readText).stream().filter(text -> !text.startsWith(WORDING_HASH)).toList(),
        in.hasMore() ? OptionalLong.of(in.readLong()) : OptionalLong.empty());
  }
}
