package io.gradwire.experiments.bench.wan;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import com.google.gson.Gson;
import com.google.gson.JsonArray;
import com.google.gson.JsonObject;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Renders a sweep's HTML report as one file that embeds its chart library.
 *
 * <p>User-supplied text is inserted in one place, as JSON that is escaped so that it cannot close
 * its element, and the page's script displays it only as text. A content security policy allows
 * only the two embedded scripts and the style sheet, and no network request.
 */
final class SweepHtmlReport {
  static final String FILE = "report.html";

  /** The version must match the one in this module's pom.xml. */
  private static final String CHART_LIBRARY =
      "/META-INF/resources/webjars/chart.js/4.5.1/dist/chart.umd.min.js";

  private static final Pattern PLACEHOLDER = Pattern.compile("\\{\\{(\\w+)}}");

  /** By default Gson escapes {@code <}, {@code >} and {@code &}, which the page relies on. */
  private static final Gson GSON = new Gson();

  private final String template = resource("report.html");
  private final Map<String, String> parts;

  SweepHtmlReport() {
    // Remove the source map reference, which a browser's developer tools would try to fetch.
    String charts = resource(CHART_LIBRARY).replaceAll("//# sourceMappingURL=.*", "");
    String script = resource("report.js");
    String style = resource("report.css");
    String policy =
        String.format(
            Locale.ROOT,
            "default-src 'none'; img-src data:; style-src %s; script-src %s %s",
            hash(style),
            hash(charts),
            hash(script));
    parts = Map.of("policy", policy, "style", style, "charts", charts, "script", script);
  }

  String render(SweepPlan sweep, List<SweepReportEntry> entries) {
    JsonObject data = new JsonObject();
    data.addProperty("name", sweep.name());
    TrainingSweep training = sweep.training();
    if (training != null) {
      data.addProperty("task", training.description());
      data.addProperty("steps", training.steps());
    }
    JsonArray cells = new JsonArray();
    entries.forEach(entry -> cells.add(entry.asJson()));
    data.add("cells", cells);
    Map<String, String> all = new HashMap<>(parts);
    all.put("data", GSON.toJson(data));
    // Substitute in one pass, so that inserted text is never mistaken for a placeholder.
    return PLACEHOLDER
        .matcher(template)
        .replaceAll(
            placeholder -> Matcher.quoteReplacement(requireNonNull(all.get(placeholder.group(1)))));
  }

  /**
   * Reads a resource with CRLF converted to LF, because a browser does that before it checks the
   * hashes.
   */
  private static String resource(String name) {
    try (InputStream stream =
        requireNonNull(SweepHtmlReport.class.getResourceAsStream(name), name)) {
      return new String(stream.readAllBytes(), UTF_8).replace("\r\n", "\n");
    } catch (IOException e) {
      throw new UncheckedIOException("cannot read " + name + " from gradwire's jars", e);
    }
  }

  private static String hash(String text) {
    try {
      byte[] digest = MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8));
      return "'sha256-" + Base64.getEncoder().encodeToString(digest) + "'";
    } catch (NoSuchAlgorithmException e) {
      throw new AssertionError("every JVM has SHA-256", e);
    }
  }
}
