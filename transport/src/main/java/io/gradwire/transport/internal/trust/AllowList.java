package io.gradwire.transport.internal.trust;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.Consumer;
import java.util.regex.Pattern;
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

  /** Words are separated by commas, and by Unicode's spaces and invisible characters. */
  private static final Pattern SEPARATOR = Pattern.compile("[,\\p{Z}\\p{C}]+");

  private final Path file;
  private volatile Map<String, List<AllowListEntry>> permissionsByKey;
  private String lastText;
  private boolean stable = true;
  private String lastError = "";

  /** Throws {@link IllegalArgumentException} if the file is missing or has a bad line. */
  public AllowList(Path file) {
    this.file = file;
    lastText = read();
    permissionsByKey =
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

  List<AllowListEntry> permissionsOf(String key) {
    return permissionsByKey.getOrDefault(key, List.of());
  }

  /** A rank that any line lists explicitly is reserved for the keys that list it. */
  boolean allowsRank(String key, int rank) {
    return permissionsOf(key).stream().anyMatch(permissions -> permissions.listsRank(rank))
        || (permissionsOf(key).stream().anyMatch(AllowListEntry::isForAnyRank)
            && permissionsByKey.values().stream()
                .flatMap(List::stream)
                .noneMatch(permissions -> permissions.listsRank(rank)));
  }

  /**
   * Reloads the file. A partly written file looks as if keys had been removed, so additions apply
   * at once, and removals only when the next read gives the same text. A malformed line does not
   * affect the other lines, and an unreadable file changes nothing.
   */
  public synchronized void refresh() {
    String text;
    try {
      text = read();
    } catch (IllegalArgumentException e) {
      String error = String.valueOf(e.getMessage());
      if (!error.equals(lastError)) {
        LOG.warn("Keeping the previous allow-list: {}", error);
      }
      lastError = error;
      return;
    }
    lastError = "";
    boolean unchanged = text.equals(lastText);
    lastText = text;
    stable &= unchanged;
    if (stable) {
      return;
    }
    List<String> problems = new ArrayList<>();
    Map<String, List<AllowListEntry>> next = parse(text, permissionsByKey, problems::add);
    if (!unchanged) {
      permissionsByKey.forEach((key, old) -> next.merge(key, old, AllowList::union));
    } else if (!problems.isEmpty()) {
      LOG.warn(
          "Ignoring {} malformed line(s) of the allow-list: {}", problems.size(), problems.get(0));
    }
    permissionsByKey = next;
    stable = unchanged;
  }

  private static List<AllowListEntry> union(
      List<AllowListEntry> first, List<AllowListEntry> second) {
    return Stream.concat(first.stream(), second.stream()).distinct().toList();
  }

  private String read() {
    try {
      return TextFile.read(file);
    } catch (IOException e) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "cannot read the allow-list %s (%s); set GRADWIRE_ALLOW_FILE to a file of"
                  + " fingerprints",
              file,
              TextFile.reason(e)),
          e);
    }
  }

  /**
   * Error messages never quote a line, since the file may be a private key that was named by
   * mistake.
   *
   * @param previous the permissions that a key keeps if all of its lines are malformed
   */
  private Map<String, List<AllowListEntry>> parse(
      String text, Map<String, List<AllowListEntry>> previous, Consumer<String> problems) {
    Map<String, List<AllowListEntry>> kept = new HashMap<>();
    Map<String, List<AllowListEntry>> found = new HashMap<>();
    List<String> lines = text.lines().toList();
    for (int i = 0; i < lines.size(); i++) {
      String uncommented = lines.get(i).split("#", 2)[0];
      String[] words = SEPARATOR.matcher(uncommented).replaceAll(" ").strip().split(" ", 2);
      if (words.length == 1 && words[0].isEmpty()) {
        continue;
      }
      String location = String.format(Locale.ROOT, "line %d of the allow-list %s", i + 1, file);
      String key = words[0].replaceFirst("(?i)^sha256:", "SHA256:").replaceFirst("=$", "");
      if (!KeyIdentity.isFingerprint(key)) {
        problems.accept(
            location
                + " does not start with a fingerprint; paste the line that gradwire keygen printed,"
                + " which has SHA256: and 43 characters");
        continue;
      }
      try {
        AllowListEntry permissions = AllowListEntry.parse(words.length == 1 ? "" : words[1]);
        found.computeIfAbsent(key, unused -> new ArrayList<>()).add(permissions);
      } catch (IllegalArgumentException e) {
        kept.put(key, previous.getOrDefault(key, List.of()));
        problems.accept(
            location
                + " goes wrong after the fingerprint: "
                + e.getMessage()
                + "; put a # before a name or comment");
      }
    }
    kept.forEach(found::putIfAbsent);
    return found;
  }
}
