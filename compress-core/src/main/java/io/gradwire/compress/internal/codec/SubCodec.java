package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.Predicate;

/**
 * One codec of a {@link CompositeCodec}, with the parts that it handles. In a checkpoint its
 * per-part state keeps its entry names, and its identity entries move under {@code codec/NUMBER/}.
 */
record SubCodec(int number, PartView parts, StatefulCodec codec) {
  /**
   * Creates a codec for a layout of just these parts.
   *
   * @param kinds gives each part's kind in that layout
   */
  static SubCodec of(
      int number,
      List<Layout.Part> parts,
      Function<Layout.Part, Layout.Kind> kinds,
      Function<Layout, StatefulCodec> codec) {
    Layout.Builder layout = Layout.builder();
    for (Layout.Part part : parts) {
      long[] shape = part.shape().stream().mapToLong(Long::longValue).toArray();
      if (part.columnMajor()) {
        layout.addColumnMajor(part.name(), kinds.apply(part), shape);
      } else {
        layout.add(part.name(), kinds.apply(part), shape);
      }
    }
    return new SubCodec(number, new PartView(parts), codec.apply(layout.build()));
  }

  private static boolean isIdentity(String entry) {
    return entry.startsWith("codec/") || entry.startsWith("part/");
  }

  private String prefix() {
    return "codec/" + number + "/";
  }

  void save(CheckpointWriter out) {
    CheckpointWriter own = new CheckpointWriter(CodecIdentity.KIND);
    codec.save(own);
    out.putAll(own, entry -> isIdentity(entry) ? prefix() + entry : entry);
  }

  /**
   * Allows for the prefix on each identity entry. A nested composite lists each part twice, and has
   * the entries of its own sub-codecs.
   */
  long maxStateBytes() {
    return codec.maxStateBytes() + (2L * parts.parts().size() + 6) * prefix().length();
  }

  /**
   * Views the entries that {@link #save} wrote, under their original names.
   *
   * @param owns tests whether the part with a given name belongs to this sub-codec
   */
  CheckpointEntryReader view(CheckpointEntryReader in, Predicate<String> owns) {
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
}
