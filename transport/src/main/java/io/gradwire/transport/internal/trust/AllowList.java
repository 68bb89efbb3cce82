package io.gradwire.transport.internal.trust;

import io.gradwire.transport.internal.EditedText;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The keys in a file that may change at any time. Any thread may use it.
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
    grants = parse(lastText);
  }

  public Path file() {
    return file;
  }

  List<Grant> of(String key) {
    return grants.getOrDefault(key, List.of());
  }

  /** A rank that some line names is only for the keys of such lines. */
  boolean allowsRank(String key, int rank) {
    return of(key).stream().anyMatch(grant -> grant.names(rank))
        || (of(key).stream().anyMatch(Grant::isForAnyRank)
            && grants.values().stream()
                .flatMap(List::stream)
                .noneMatch(grant -> grant.names(rank)));
  }

  /**
   * Reads the file again. A file that is being written looks as if keys had been removed, so what
   * it adds counts at once, and what it takes away only when the next reading is the same. A bad
   * file changes nothing.
   */
  public synchronized void refresh() {
    String trouble = "";
    try {
      String text = read();
      boolean same = text.equals(lastText);
      lastText = text;
      settled &= same;
      if (!settled) {
        Map<String, List<Grant>> next = parse(text);
        if (!same) {
          grants.forEach((key, old) -> next.merge(key, old, AllowList::union));
        }
        grants = next;
        settled = same;
      }
    } catch (IllegalArgumentException e) {
      trouble = String.valueOf(e.getMessage());
    }
    if (!trouble.isEmpty() && !trouble.equals(lastTrouble)) {
      LOG.warn("Keeping the keys as they were, removed ones too: {}", trouble);
    }
    lastTrouble = trouble;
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

  /** No error quotes a line, since the file may be a private key that was named by mistake. */
  private Map<String, List<Grant>> parse(String text) {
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
        throw new IllegalArgumentException(
            where
                + " does not start with a fingerprint; paste the line that gradwire keygen printed,"
                + " which has SHA256: and 43 characters");
      }
      try {
        Grant grant = Grant.parse(words.length == 1 ? "" : words[1]);
        found.computeIfAbsent(key, some -> new ArrayList<>()).add(grant);
      } catch (IllegalArgumentException e) {
        throw new IllegalArgumentException(
            where
                + " goes wrong after the fingerprint: "
                + e.getMessage()
                + "; put a # before a name or comment",
            e);
      }
    }
    return found;
  }
}
