package io.gradwire.compress.internal.codec;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import java.util.HashSet;
import java.util.Locale;
import java.util.Set;

/**
 * The entries that say whose state a checkpoint holds: the spec and the parts. They are all that a
 * codec without state saves.
 */
public record CodecIdentity(CodecSpec spec, Layout layout) {
  /** The kind of checkpoint that a compressor saves on its own. */
  public static final String KIND = "compressor";

  private static final String SPEC = "codec/spec";
  private static final String PART = "part/";
  private static final String SAME_LAYOUT = "; restore it with the layout that saved it";

  public void save(Contents out) {
    out.put(SPEC, spec.text());
    layout.parts().forEach(part -> out.put(PART + part.name(), describe(part)));
  }

  /** What {@link #save} adds to a checkpoint. */
  public long bytes() {
    return Contents.entryBytes(SPEC, spec.text().getBytes(UTF_8).length)
        + layout.parts().stream()
            .mapToLong(part -> Contents.entryBytes(PART + part.name(), describe(part).length()))
            .sum();
  }

  /**
   * Checks that the saved state means the same here. The parts may be in another order.
   *
   * @throws CheckpointException naming both sides, if it does not
   */
  public void requireFit(Checkpoint in) {
    String saved = in.text(SPEC);
    if (!canResume(saved)) {
      throw in.refusal(
          String.format(
              Locale.ROOT,
              "it holds the state of %.300s, which means something else to %s; use the codec and"
                  + " momentum that saved it, or start without it",
              saved,
              spec.text()));
    }
    Set<String> ours = new HashSet<>();
    for (Layout.Part part : layout.parts()) {
      requireFit(in, part);
      ours.add(PART + part.name());
    }
    for (String name : in.names()) {
      if (name.startsWith(PART) && !ours.contains(name)) {
        throw in.refusal(
            String.format(
                Locale.ROOT,
                "the part \"%.200s\" is %.200s in the checkpoint but missing from the layout%s",
                name.substring(PART.length()),
                in.text(name),
                SAME_LAYOUT));
      }
    }
  }

  private static void requireFit(Checkpoint in, Layout.Part part) {
    String name = PART + part.name();
    if (!in.has(name)) {
      throw in.refusal(
          String.format(
              Locale.ROOT,
              "the part \"%s\" is missing from the checkpoint but %s in the layout%s",
              part.name(),
              describe(part),
              SAME_LAYOUT));
    }
    String saved = in.text(name);
    if (!saved.equals(describe(part))) {
      throw in.refusal(
          String.format(
              Locale.ROOT,
              "the part \"%s\" is %.200s in the checkpoint but %s in the layout%s",
              part.name(),
              saved,
              describe(part),
              SAME_LAYOUT));
    }
  }

  private boolean canResume(String saved) {
    try {
      return spec.canResume(CodecSpec.parse(saved));
    } catch (IllegalArgumentException unknownToThisVersion) {
      return false;
    }
  }

  /** Part of the format, so it does not lean on {@code Part.toString}. */
  private static String describe(Layout.Part part) {
    return part.kind().name().toLowerCase(Locale.ROOT) + " " + part.shape();
  }
}
