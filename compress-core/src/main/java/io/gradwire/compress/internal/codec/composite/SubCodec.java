package io.gradwire.compress.internal.codec.composite;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.CodecCheckpointHeader;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.state.CodecState;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * One codec of a {@link CompositeCodec}, with the parts that it handles. In a checkpoint its
 * per-part state keeps its entry names, and its identity entries move under {@code codec/NUMBER/}.
 *
 * @param whole the layout of the composite
 */
public record SubCodec(int number, Layout whole, PartView parts, StatefulCodec codec)
    implements CodecState {
  /**
   * Creates a codec for a layout of just these parts.
   *
   * @param kinds gives each part's kind in that layout
   */
  public static SubCodec of(
      int number,
      Layout whole,
      List<Layout.Part> parts,
      Function<Layout.Part, Layout.Kind> kinds,
      Function<Layout, StatefulCodec> codec) {
    PartView view = new PartView(parts);
    return new SubCodec(number, whole, view, codec.apply(view.asLayout(kinds)));
  }

  private static boolean isIdentity(String entry) {
    return entry.startsWith("codec/") || entry.startsWith("part/");
  }

  private String prefix() {
    return "codec/" + number + "/";
  }

  @Override
  public void save(CheckpointWriter out) {
    CheckpointWriter own = new CheckpointWriter(CodecCheckpointHeader.KIND);
    codec.save(own);
    out.putAll(own, entry -> isIdentity(entry) ? prefix() + entry : entry);
  }

  /**
   * Allows for the prefix on each identity entry. A nested composite lists each part twice, and has
   * the entries of its own sub-codecs.
   */
  @Override
  public long maxStateBytes() {
    return codec.maxStateBytes() + (2L * parts.parts().size() + 6) * prefix().length();
  }

  @Override
  public Runnable prepareAbsorb(CheckpointEntryReader in, float scale) {
    return codec.prepareAbsorb(view(in), scale);
  }

  @Override
  public Runnable reset() {
    return codec.reset();
  }

  /**
   * Views the entries that {@link #save} wrote, under their original names. Entries of parts that
   * no sub-codec has go to the first sub-codec, which rejects them if they hold state.
   */
  private CheckpointEntryReader view(CheckpointEntryReader in) {
    Set<String> own = names(parts.parts().stream());
    Set<String> known =
        names(whole.parts().stream().filter(part -> part.kind() != Layout.Kind.FROZEN));
    Predicate<String> owns = part -> own.contains(part) || (number == 0 && !known.contains(part));
    Map<String, String> names = new LinkedHashMap<>();
    for (String entry : in.names()) {
      if (entry.startsWith(prefix())) {
        names.put(entry.substring(prefix().length()), entry);
      } else if (!isIdentity(entry) && owns.test(entry.substring(entry.indexOf('/') + 1))) {
        names.put(entry, entry);
      }
    }
    return in.view(names);
  }

  private static Set<String> names(Stream<Layout.Part> parts) {
    return parts.map(Layout.Part::name).collect(Collectors.toSet());
  }
}
