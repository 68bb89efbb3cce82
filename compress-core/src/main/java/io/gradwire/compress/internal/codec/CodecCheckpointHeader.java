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
 *
 * <p>All entries of the kind {@code compressor}. {@code none} and {@code lz4} have only the first
 * two. A restore refuses NaN, infinity, and a residual, carry or velocity that no part uses.
 *
 * <pre>
 * codec/spec     text    the spec with every option
 * part/NAME      text    the part's kind and shape, such as: compressed [784, 1024]
 * codec/steps    number  the calls of compress, for the warm-up and stochastic rounding
 * codec/drift    fp32    under local, the sums of the drift detector, and codec/drift-exchanges
 * residual/NAME  fp32    what the part has not sent yet; absent means zeros
 * carry/NAME     fp32    the owner residual, in the residual's units, for any number of ranks
 * velocity/NAME  fp32    the momentum, unless that is 0 or the part is a statistic
 * basis/NAME     fp32    the last Q of powersgd, vector after vector
 * state/NAME     bytes   what a custom codec saved, if anything
 * codec/I/...            the codec/ and part/ entries of sub-codec I
 * </pre>
 *
 * With rules, sub-codec 0 is the first codec and sub-codec i the i-th rule. With powersgd or a
 * custom codec alone, sub-codec 1 sends the remaining parts exactly. A worker that takes over
 * several states adds their residuals, and takes basis and state from the first.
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
      // A frozen part has no state, so a layout may leave it out.
      boolean leftOut = wanted == null && found != null && found.startsWith("frozen ");
      if (!leftOut && !Objects.equals(found, wanted)) {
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
