package io.gradwire.cli.common;

import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/** Builds the lines of a command's report, with numbers formatted alike in every locale. */
@SuppressWarnings("AnnotateFormatMethod") // The annotation is not worth a dependency.
public final class TextReport {
  private final List<String> lines = new ArrayList<>();

  public void add(String format, @Nullable Object... values) {
    lines.add(String.format(Locale.ROOT, format, values));
  }

  /** Adds a line that begins with a column of labels. */
  public void row(String label, String format, @Nullable Object... values) {
    add("%-15s%s", label, String.format(Locale.ROOT, format, values));
  }

  @Override
  public String toString() {
    return String.join(System.lineSeparator(), lines);
  }
}
