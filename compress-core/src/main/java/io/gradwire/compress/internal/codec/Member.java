package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.Predicate;

/**
 * One codec of a composite, with the parts that are its own. In a checkpoint its entries for parts
 * keep their names, and those that say what it is move under {@code codec/NUMBER/}.
 */
record Member(int number, PartView parts, PieceCodec codec) {
  /**
   * Makes a codec for a layout of just these parts.
   *
   * @param kinds gives each part's kind in that layout
   */
  static Member of(
      int number,
      List<Layout.Part> parts,
      Function<Layout.Part, Layout.Kind> kinds,
      Function<Layout, PieceCodec> codec) {
    Layout.Builder layout = Layout.builder();
    for (Layout.Part part : parts) {
      long[] shape = part.shape().stream().mapToLong(Long::longValue).toArray();
      if (part.columnMajor()) {
        layout.addColumnMajor(part.name(), kinds.apply(part), shape);
      } else {
        layout.add(part.name(), kinds.apply(part), shape);
      }
    }
    return new Member(number, new PartView(parts), codec.apply(layout.build()));
  }

  private static boolean isIdentity(String entry) {
    return entry.startsWith("codec/") || entry.startsWith("part/");
  }

  private String prefix() {
    return "codec/" + number + "/";
  }

  void save(Contents out) {
    Contents own = new Contents(CodecIdentity.KIND);
    codec.save(own);
    out.putAll(own, entry -> isIdentity(entry) ? prefix() + entry : entry);
  }

  /** A member that is a composite itself names each part twice, and has members of its own. */
  long maxStateBytes() {
    return codec.maxStateBytes() + (2L * parts.parts().size() + 6) * prefix().length();
  }

  /**
   * Views the entries that {@link #save} made.
   *
   * @param owns says whether the entries of a part, by its name, are this member's
   */
  Checkpoint view(Checkpoint in, Predicate<String> owns) {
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
