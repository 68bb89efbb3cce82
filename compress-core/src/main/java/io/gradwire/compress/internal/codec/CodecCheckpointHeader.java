package io.gradwire.compress.internal.codec;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.state.CodecState;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Set;

/**
 * The checkpoint entries that identify the codec which saved it: the spec and the layout's parts. A
 * stateless codec saves nothing else.
 */
public record CodecCheckpointHeader(CodecSpec spec, Layout layout) implements CodecState {
  /** The checkpoint kind that a standalone compressor saves. */
  public static final String KIND = "compressor";

  private static final String SPEC = "codec/spec";
  private static final String PART = "part/";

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
          "it holds the state of %.300s, which is not compatible with %s; use the codec and"
              + " momentum that saved it, or start without it",
          saved, spec.text());
    }
    Map<String, String> expected = new LinkedHashMap<>();
    layout.parts().forEach(part -> expected.put(PART + part.name(), describe(part)));
    Set<String> names = new LinkedHashSet<>(expected.keySet());
    in.names().stream().filter(name -> name.startsWith(PART)).forEach(names::add);
    for (String name : names) {
      String found = in.has(name) ? in.text(name) : null;
      String wanted = expected.get(name);
      if (!Objects.equals(found, wanted)) {
        throw in.error(
            "the part \"%.200s\" is %.200s the checkpoint but %s the layout; restore it with the"
                + " layout that saved it",
            name.substring(PART.length()),
            found == null ? "missing from" : found + " in",
            wanted == null ? "missing from" : wanted + " in");
      }
    }
    return () -> {};
  }

  @Override
  public Runnable reset() {
    return () -> {};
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
