package io.gradwire.training.internal.checkpoint;

import java.nio.ByteBuffer;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * The name of one rank's file of a checkpoint, or of the checkpoint's seal. The names alone show
 * which files belong together, which rank wrote each, and whether all are present.
 *
 * <pre>
 * step-000000100.rank-2.of-4.run-9f2c41d0-1-7ab3c1e2.checkpoint
 * step-000000100.of-4.run-9f2c41d0-1-7ab3c1e2.seal
 * </pre>
 *
 * <p>A seal is an empty marker file. It records that the save finished, and was not interrupted by
 * a crash.
 */
public record CheckpointFileName(CheckpointId id, int rank) {
  static final int SEAL = -1;

  private static final int BYTES = Long.BYTES + 5 * Integer.BYTES;

  /** Enough for three checkpoints of the largest group, and few enough for one gather message. */
  private static final int MAX_ENCODED = 1700;

  private static final Pattern STEM =
      Pattern.compile(
          "step-(\\d{1,18})(?:\\.rank-(\\d{1,5}))?\\.of-([1-9]\\d{0,4})"
              + "(?:\\.run-([0-9a-f]{8})-([1-9]\\d{0,8})-([0-9a-f]{8}))?\\.");

  /** Parses the start of a file name, ignoring its extension and whatever follows. */
  public static Optional<CheckpointFileName> parsePrefix(String name) {
    Matcher stem = STEM.matcher(name);
    if (!stem.lookingAt()) {
      return Optional.empty();
    }
    RunAttempt attempt =
        stem.group(4) == null
            ? RunAttempt.UNKNOWN
            : new RunAttempt(
                Integer.parseUnsignedInt(stem.group(4), 16),
                Integer.parseInt(stem.group(5)),
                Integer.parseUnsignedInt(stem.group(6), 16));
    CheckpointId id =
        new CheckpointId(attempt, Long.parseLong(stem.group(1)), Integer.parseInt(stem.group(3)));
    return Optional.of(
        stem.group(2) == null ? id.seal() : id.file(Integer.parseInt(stem.group(2))));
  }

  public boolean isSeal() {
    return rank == SEAL;
  }

  public String name() {
    return name(isSeal() ? "seal" : "checkpoint");
  }

  /** The name of another file that the same rank writes for the same checkpoint. */
  public String name(String ending) {
    return String.format(
        Locale.ROOT,
        "step-%09d%s.of-%d%s.%s",
        id.step(),
        isSeal() ? "" : ".rank-" + rank,
        id.members(),
        id.attempt().isKnown() ? "." + id.attempt().label() : "",
        ending);
  }

  /** Encodes the newest {@link #MAX_ENCODED} files, for sending to the other members. */
  public static byte[] encode(Collection<CheckpointFileName> files) {
    ByteBuffer out = ByteBuffer.allocate(BYTES * Math.min(files.size(), MAX_ENCODED));
    files.stream()
        .sorted(Comparator.comparing(CheckpointFileName::id).reversed())
        .limit(MAX_ENCODED)
        .forEach(
            file -> {
              RunAttempt attempt = file.id.attempt();
              out.putInt(attempt.run()).putInt(attempt.number()).putInt(attempt.nonce());
              out.putLong(file.id.step()).putInt(file.id.members()).putInt(file.rank);
            });
    return out.array();
  }

  /** Decodes what {@link #encode} wrote, and skips invalid entries. */
  public static List<CheckpointFileName> decode(byte[] bytes) {
    ByteBuffer in = ByteBuffer.wrap(bytes);
    return Stream.generate(
            () ->
                new CheckpointId(
                        new RunAttempt(in.getInt(), in.getInt(), in.getInt()),
                        in.getLong(),
                        in.getInt())
                    .file(in.getInt()))
        .limit(bytes.length / BYTES)
        .filter(file -> file.id.step() >= 0 && file.id.members() > 0 && file.rank >= SEAL)
        .toList();
  }
}
