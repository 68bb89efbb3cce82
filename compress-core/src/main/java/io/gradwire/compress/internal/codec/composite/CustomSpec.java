package io.gradwire.compress.internal.codec.composite;

import io.gradwire.compress.CodecProvider;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.ExchangeMode;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.spec.SpecText;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.SortedMap;
import org.jspecify.annotations.Nullable;

/** The parsed spec of a custom codec. Two specs are equal if their texts are. */
public final class CustomSpec implements CodecSpec {
  static final String FEEDBACK = "feedback";

  private final CodecProvider provider;
  private final String name;
  private final Map<String, String> options;

  private CustomSpec(CodecProvider provider, String name, Map<String, String> options) {
    this.provider = provider;
    this.name = name;
    this.options = Collections.unmodifiableMap(options);
  }

  static CustomSpec parse(
      SpecText text, CodecProvider provider, SortedMap<String, String> defaults) {
    text.allowOnly(defaults.keySet());
    text.choice(FEEDBACK, defaults.getOrDefault(FEEDBACK, "true"), "true", "false");
    Map<String, String> options = new LinkedHashMap<>();
    defaults.forEach((key, fallback) -> options.put(key, text.string(key, fallback)));
    CustomSpec spec = new CustomSpec(provider, text.name(), options);
    // The full text, with all defaults, must also be short enough to parse.
    SpecText.requireShort(spec.text());
    return spec;
  }

  CodecProvider provider() {
    return provider;
  }

  boolean feedback() {
    return Boolean.parseBoolean(options.get(FEEDBACK));
  }

  @Override
  public String name() {
    return name;
  }

  @Override
  public Map<String, String> options() {
    return options;
  }

  @Override
  public ExchangeMode routing() {
    return ExchangeMode.UNMERGED;
  }

  @Override
  public StatefulCodec codec(Layout layout, KernelChoice choice) {
    return CompositeCodec.withRestUncompressed(
        this,
        layout,
        choice,
        part -> part.length() > 0,
        parts -> new CustomCodec(this, parts, choice.open()));
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof CustomSpec spec && text().equals(spec.text());
  }

  @Override
  public int hashCode() {
    return text().hashCode();
  }
}
