package io.gradwire.compress.internal.codec.composite;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CodecProvider;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.ExchangePattern;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.spec.SpecParser;
import java.util.Map;
import java.util.SortedMap;

/** The parsed spec of a custom codec. */
public record CustomSpec(
    String name, Map<String, String> options, CodecProvider provider, boolean feedback)
    implements CodecSpec {
  static final String FEEDBACK = "feedback";

  static CustomSpec parse(
      SpecParser text, CodecProvider provider, SortedMap<String, String> defaults) {
    defaults.forEach(text::string);
    String feedback =
        text.choice(FEEDBACK, requireNonNull(defaults.get(FEEDBACK)), "true", "false");
    CustomSpec spec =
        new CustomSpec(text.name(), text.options(), provider, feedback.equals("true"));
    // The full text, with all defaults, must also be short enough to parse.
    SpecParser.requireShort(spec.text());
    return spec;
  }

  @Override
  public ExchangePattern routing() {
    return ExchangePattern.UNMERGED;
  }

  @Override
  public StatefulCodec codec(Layout layout, KernelChoice choice, int worldSize) {
    return CompositeCodec.withRestUncompressed(
        this,
        layout,
        choice,
        worldSize,
        part -> part.length() > 0,
        parts -> new CustomCodecAdapter(this, parts, choice));
  }
}
