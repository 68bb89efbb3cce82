package io.gradwire.transport.internal.trust;

import io.gradwire.transport.internal.EditedText;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The public keys that may connect, read from a file that can change at any time. Thread-safe.
 *
 * <pre>
 * SHA256:... [worker] [coordinator] [server] [relay] [rank=N[-M]]...   # a comment
 * </pre>
 */
public final class AllowList {
  private static final Logger LOG = LoggerFactory.getLogger(AllowList.class);

  private final Path file;
  private volatile Map<String, List<Grant>> grants;
  private String lastText;
  private boolean settled = true;
  private String lastTrouble = "";

  /** Throws {@link IllegalArgumentException} if the file is missing or has a bad line. */
  public AllowList(Path file) {
    this.file = file;
    lastText = read();
    grants =
        parse(
            lastText,
            Map.of(),
            problem -> {
              throw new IllegalArgumentException(problem);
            });
  }

  public Path file() {
    return file;
  }

  List<Grant> of(String key) {
    return grants.getOrDefault(key, List.of());
  }

  /** A rank that any line lists explicitly is reserved for the keys that list it. */
  boolean allowsRank(String key, int rank) {
    return of(key).stream().anyMatch(grant -> grant.names(rank))
        || (of(key).stream().anyMatch(Grant::isForAnyRank)
            && grants.values().stream()
                .flatMap(List::stream)
                .noneMatch(grant -> grant.names(rank)));
  }

  /** Reloads the file. A partly written file looks as if keys had been removed, so additions apply at once, and removals only when the next read gives the same text. A malformed line does not affect the other lines, and an unreadable file changes nothing. */
  public synchronized void refresh() {
    String text;
    try {
      text = read();
    } catch (IllegalArgumentException e) {
      String trouble = String.valueOf(e.getMessage());
      if (!trouble.equals(lastTrouble)) {
        LOG.warn("Keeping the previous allow-list: {}", trouble);
      }
      lastTrouble = trouble;
      return;
    }
    lastTrouble = "";
    boolean same = text.equals(lastText);
    lastText = text;
    settled &= same;
    if (settled) {
      return;
    }
    List<String> problems = new ArrayList<>();
    Map<String, List<Grant>> next = parse(text, grants, problems::add);
    if (!same) {
      grants.forEach((key, old) -> next.merge(key, old, AllowList::union));
    } else if (!problems.isEmpty()) {
      LOG.warn(
          "Ignoring {} malformed line(s) of the allow-list: {}", problems.size(), problems.get(0));
    }
    grants = next;
    settled = same;
  }

  private static List<Grant> union(List<Grant> some, List<Grant> more) {
    return Stream.concat(some.stream(), more.stream()).distinct().toList();
  }

  private String read() {
    try {
      return EditedText.read(file);
    } catch (IOException e) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "cannot read the allow-list %s (%s); set GRADWIRE_ALLOW_FILE to a file of"
                  + " fingerprints",
              file,
              EditedText.reason(e)),
          e);
    }
  }

  /**
   * Error messages never quote a line, since the file may be a private key that was named by mistake.
   * @param earlier the permissions that a key keeps if all of its lines are malformed
   */
  private Map<String, List<Grant>> parse(
      String text, Map<String, List<Grant>> earlier, Consumer<String> problems) {
    Map<String, List<Grant>> kept = new HashMap<>();
    Map<String, List<Grant>> found = new HashMap<>();
    List<String> lines = text.lines().toList();
    for (int i = 0; i < lines.size(); i++) {
      String[] words = lines.get(i).split("#", 2)[0].strip().split("[,\\s]+", 2);
      if (words.length == 1 && words[0].isEmpty()) {
        continue;
      }
      String where = String.format(Locale.ROOT, "line %d of the allow-list %s", i + 1, file);
      String key = words[0].replaceFirst("(?i)^sha256:", "SHA256:").replaceFirst("=$", "");
      if (!Identity.isFingerprint(key)) {
        problems.accept(
            where
                + " does not start with a fingerprint; paste the line that gradwire keygen printed,"
                + " which has SHA256: and 43 characters");
        continue;
      }
      try {
        Grant grant = Grant.parse(words.length == 1 ? "" : words[1]);
        found.computeIfAbsent(key, some -> new ArrayList<>()).add(grant);
      } catch (IllegalArgumentException e) {
        kept.put(key, earlier.getOrDefault(key, List.of()));
        problems.accept(
            where
                + " goes wrong after the fingerprint: "
                + e.getMessage()
                + "; put a # before a name or comment");
      }
    }
    kept.forEach(found::putIfAbsent);
    return found;
  }
}
