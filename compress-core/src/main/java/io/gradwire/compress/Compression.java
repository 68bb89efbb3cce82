package io.gradwire.compress;

import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.spec.SpecText;
import java.util.LinkedHashMap;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * A codec with its options, parsed from {@code name[:key=value,...]}: for example {@code none},
 * {@code topk:density=0.01} or {@code dgc:momentum=0.9}. Immutable.
 */
public final class Compression {
  private final CodecSpec spec;

  private Compression(CodecSpec spec) {
    this.spec = spec;
  }

  /**
   * Parses a spec. Options that it leaves out take their defaults.
   *
   * @throws IllegalArgumentException naming what is wrong and what is allowed
   */
  public static Compression parse(String spec) {
    return new Compression(CodecSpec.parse(spec));
  }

  /** The codec's name. */
  public String name() {
    return spec.name();
  }

  /** Every option of the codec, defaults included, spelt as in a spec. */
  public Map<String, String> options() {
    return spec.options();
  }

  /** This compression with one option replaced. */
  public Compression with(String option, String value) {
    Map<String, String> options = new LinkedHashMap<>(options());
    options.put(option, value);
    return parse(SpecText.format(name(), options));
  }

  /**
   * Makes a compressor with fresh state, on the kernels that {@code GRADWIRE_KERNELS} and {@code
   * GRADWIRE_THREADS} choose.
   *
   * @throws IllegalArgumentException for {@code dgc} without {@code momentum=}
   */
  public Compressor compressor(Layout layout) {
    return spec.codec(layout, KernelChoice.from(System.getenv()));
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Compression compression && spec.equals(compression.spec);
  }

  @Override
  public int hashCode() {
    return spec.hashCode();
  }

  /** The spec with every option spelt out. It parses back to an equal value. */
  @Override
  public String toString() {
    return spec.text();
  }
}
