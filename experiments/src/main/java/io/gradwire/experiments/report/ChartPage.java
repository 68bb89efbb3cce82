package io.gradwire.experiments.report;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import com.google.gson.Gson;
import com.google.gson.JsonElement;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Base64;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Renders an HTML report as one file that embeds its data, its script and the chart library.
 *
 * <p>User-supplied text is inserted in one place, as JSON that is escaped so that it cannot close
 * its element, and the page's script displays it only as text. A content security policy allows
 * only the two embedded scripts and the style sheet, and no network request.
 */
public final class ChartPage {
  public static final String FILE = "report.html";

  /** The version must match the one in this module's pom.xml. */
  private static final String CHART_LIBRARY =
      "/META-INF/resources/webjars/chart.js/4.5.1/dist/chart.umd.min.js";

  private static final Pattern PLACEHOLDER = Pattern.compile("\\{\\{(\\w+)}}");

  /** By default Gson escapes {@code <}, {@code >} and {@code &}, which the page relies on. */
  private static final Gson GSON = new Gson();

  private final String template;
  private final Map<String, String> parts;

  /** Reads the resources report.html and report.js of the package of {@code owner}. */
  public ChartPage(Class<?> owner) {
    template = resource(owner, FILE);
    // Remove the source map reference, which a browser's developer tools would try to fetch.
    String charts = resource(owner, CHART_LIBRARY).replaceAll("//# sourceMappingURL=.*", "");
    String script = resource(owner, "report.js");
    String style = resource(ChartPage.class, "report.css");
    String policy =
        String.format(
            Locale.ROOT,
            "default-src 'none'; img-src data:; style-src %s; script-src %s %s",
            hash(style),
            hash(charts),
            hash(script));
    String head = String.format(Locale.ROOT, resource(ChartPage.class, "head.html"), policy, style);
    parts = Map.of("head", head, "charts", charts, "script", script);
  }

  public String render(JsonElement data) {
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
  private static String resource(Class<?> owner, String name) {
    try (InputStream stream = requireNonNull(owner.getResourceAsStream(name), name)) {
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
