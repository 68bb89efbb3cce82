package io.gradwire.compress.internal.codec;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.state.CodecState;
import java.util.HashSet;
import java.util.Locale;
import java.util.Set;

/**
 * The checkpoint entries that identify the codec which saved it: the spec and the layout's parts. A
 * stateless codec saves nothing else.
 */
public record CodecIdentity(CodecSpec spec, Layout layout) implements CodecState {
  /** The checkpoint kind that a standalone compressor saves. */
  public static final String KIND = "compressor";

  private static final String SPEC = "codec/spec";
  private static final String PART = "part/";
  private static final String SAME_LAYOUT = "; restore it with the layout that saved it";

  @Override
  public void save(CheckpointWriter out) {
    out.put(SPEC, spec.text());
    layout.parts().forEach(part -> out.put(PART + part.name(), describe(part)));
  }

  @Override
  public long maxStateBytes() {
    return CheckpointWriter.entryBytes(SPEC, spec.text().getBytes(UTF_8).length)
        + layout.parts().stream()
            .mapToLong(
                part -> CheckpointWriter.entryBytes(PART + part.name(), describe(part).length()))
            .sum();
  }

  /**
   * Checks that the checkpoint was saved with a compatible spec and the same parts, in any order.
   *
   * @throws CheckpointException naming both sides, if it was not
   */
  @Override
  public Runnable prepareAbsorb(CheckpointEntryReader in, float scale) {
    String saved = in.text(SPEC);
    if (!canResume(saved)) {
      throw in.error(
          String.format(
              Locale.ROOT,
              "it holds the state of %.300s, which is not compatible with %s; use the codec and"
                  + " momentum that saved it, or start without it",
              saved,
              spec.text()));
    }
    Set<String> expectedNames = new HashSet<>();
    for (Layout.Part part : layout.parts()) {
      requireCompatible(in, part);
      expectedNames.add(PART + part.name());
    }
    for (String name : in.names()) {
      if (name.startsWith(PART) && !expectedNames.contains(name)) {
        throw in.error(
            String.format(
                Locale.ROOT,
                "the part \"%.200s\" is %.200s in the checkpoint but missing from the layout%s",
                name.substring(PART.length()),
                in.text(name),
                SAME_LAYOUT));
      }
    }
    return () -> {};
  }

  @Override
  public Runnable reset() {
    return () -> {};
  }

  private static void requireCompatible(CheckpointEntryReader in, Layout.Part part) {
    String name = PART + part.name();
    if (!in.has(name)) {
      throw in.error(
          String.format(
              Locale.ROOT,
              "the part \"%s\" is missing from the checkpoint but %s in the layout%s",
              part.name(),
              describe(part),
              SAME_LAYOUT));
    }
    String saved = in.text(name);
    if (!saved.equals(describe(part))) {
      throw in.error(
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

  /** This text is stored in checkpoints, so it must not depend on {@code Part.toString}. */
  private static String describe(Layout.Part part) {
    return part.kind().name().toLowerCase(Locale.ROOT) + " " + part.shape();
  }
}
