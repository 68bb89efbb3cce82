package io.gradwire.compress;

import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.composite.PerLayerSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.spec.GlobPattern;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * A codec with its options, parsed from {@code name[:key=value,...]}: for example {@code none},
 * {@code topk:density=0.01} or {@code dgc:momentum=0.9}. Rules may follow, which assign some parts
 * of the layout to other codecs: {@code int8; *norm*=none; embed*=topk}. Immutable.
 */
public final class Compression {
  private final CodecSpec spec;
  private final String text;

  private Compression(CodecSpec spec) {
    this.spec = spec;
    text = spec.text();
  }

  /**
   * Parses a spec. Options that it leaves out take their defaults.
   *
   * @throws IllegalArgumentException naming what is wrong and what is allowed
   */
  public static Compression parse(String spec) {
    return new Compression(CodecSpec.parse(spec));
  }

  /** The codec's name. With rules, this and the options are those of the first codec. */
  public String name() {
    return spec.name();
  }

  /** Every option of the codec, defaults included, spelt as in a spec. */
  public Map<String, String> options() {
    return spec.options();
  }

  /**
   * Returns a copy with one option of the first codec replaced, and the same rules.
   *
   * @throws IllegalArgumentException if the codec has no such option, or the value is invalid
   */
  public Compression with(String option, String value) {
    return new Compression(spec.with(option, value));
  }

  /**
   * Returns a copy with one more rule. Each compressed part uses the first rule that matches its
   * name. Creating a compressor or reducer fails if a rule matches no part.
   *
   * @param pattern must match a part's whole name; case-sensitive, with the wildcards {@code *} and
   *     {@code ?}
   * @throws IllegalArgumentException if {@code other} has rules, or only one of the two is {@code
   *     dgc} and {@code other} is not {@code none}
   */
  public Compression withRule(String pattern, Compression other) {
    return new Compression(PerLayerSpec.add(spec, new GlobPattern(pattern), other.spec));
  }

  /**
   * Makes a compressor with fresh state, on the kernels that {@code GRADWIRE_KERNELS} and {@code
   * GRADWIRE_THREADS} choose.
   *
   * @throws IllegalArgumentException for {@code dgc} without {@code momentum=}, for {@code
   *     powersgd}, which needs a reducer, for {@code local} and {@code diloco}, which need weights,
   *     and for {@code aqsgd} and {@code direct}, which need an activation channel
   */
  public Compressor compressor(Layout layout) {
    spec.requireCompressor();
    return spec.codec(layout, KernelChoice.from(System.getenv()));
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Compression compression && text.equals(compression.text);
  }

  @Override
  public int hashCode() {
    return text.hashCode();
  }

  /** The spec with every option spelt out. It parses back to an equal value. */
  @Override
  public String toString() {
    return text;
  }
}
