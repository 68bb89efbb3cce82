package io.gradwire.cli.launch;

import io.gradwire.internal.settings.SettingKey;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;

/** The temporary files of one job through which the workers of each site share an emulated link. */
final class SiteLinkFiles implements AutoCloseable {
  private final Map<String, Path> bySite = new HashMap<>();

  /**
   * Adds the site's file to a worker's variables, if they name a site and a link but no file yet.
   */
  void assignTo(Map<String, String> variables) {
    String site = variables.getOrDefault(SettingKey.SITE.key(), "");
    if (!site.isBlank()
        && !variables.getOrDefault(SettingKey.LINK.key(), "").isBlank()
        && variables.getOrDefault(SettingKey.LINK_FILE.key(), "").isBlank()) {
      variables.put(
          SettingKey.LINK_FILE.key(), bySite.computeIfAbsent(site, name -> create()).toString());
    }
  }

  private static Path create() {
    try {
      Path file = Files.createTempFile("gradwire-", ".link");
      // In case a signal stops the launcher before it calls close().
      file.toFile().deleteOnExit();
      return file;
    } catch (IOException e) {
      throw new UncheckedIOException(
          String.format(
              Locale.ROOT,
              "cannot make a file for a site's link (%s); set -Djava.io.tmpdir in JAVA_OPTS",
              e.getMessage()),
          e);
    }
  }

  @Override
  public void close() {
    bySite.values().forEach(file -> file.toFile().delete());
  }
}
