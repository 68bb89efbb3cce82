package io.gradwire.internal.settings;

import io.gradwire.GroupLostException;
import io.gradwire.compress.internal.spec.NameSuggestions;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;
import org.slf4j.LoggerFactory;

/**
 * Merges the sources of each setting's text: the program's builder, the user's environment and a
 * launcher. Loading this class creates no logger, since a program may need its rank in order to set
 * up logging.
 */
public final class EnvironmentVariables {

  private EnvironmentVariables() {}

  /**
   * Returns the environment with the builder's values applied over it. Empty variables are left
   * out.
   */
  static Map<String, String> merge(
      Map<SettingKey, String> overrides, Map<String, String> environment) {
    warnAboutUnknown(environment.keySet());
    Map<String, String> values = new HashMap<>(environment);
    overrides.forEach((settingKey, value) -> values.put(settingKey.key(), value));
    clean(values);
    // A program that sets a master address forms its own group, even under a launcher.
    if (overrides.containsKey(SettingKey.MASTER_ADDR)
        && !overrides.containsKey(SettingKey.COORDINATOR)) {
      values.remove(SettingKey.COORDINATOR.key());
    }
    // A key from the program overrides a secret from the environment, and the reverse.
    if (overrides.containsKey(SettingKey.SECRET) != overrides.containsKey(SettingKey.KEY_FILE)) {
      values.remove(
          (overrides.containsKey(SettingKey.SECRET) ? SettingKey.KEY_FILE : SettingKey.SECRET)
              .key());
    }
    LauncherEnvironment.fillPlacement(values, overrides);
    return values;
  }

  /**
   * Strips the white space and invisible characters around each value, and removes the empty
   * values.
   */
  private static void clean(Map<String, String> values) {
    values.replaceAll((name, value) -> value.replaceAll("^[\\p{Z}\\p{C}]+|[\\p{Z}\\p{C}]+$", ""));
    values.values().removeIf(String::isEmpty);
  }

  /** Returns this process's environment variables, without the empty ones. */
  public static Map<String, String> current() {
    Map<String, String> values = new HashMap<>(System.getenv());
    clean(values);
    return values;
  }

  /** Returns the rank that the user or a launcher has given this process, unparsed. */
  public static Optional<String> rank(Map<String, String> environment) {
    Map<String, String> values = new HashMap<>(environment);
    clean(values);
    return Optional.ofNullable(values.get(SettingKey.RANK.key()))
        .or(() -> LauncherEnvironment.detect(values).map(LauncherEnvironment::rank));
  }

  /**
   * Adds the likely cause to the error of a group that failed to form, if the environment suggests
   * one.
   */
  public static GroupLostException addLaunchHint(
      GroupLostException failure, Map<String, String> environment) {
    if (!LauncherEnvironment.lacksSrun(environment)) {
      return failure;
    }
    GroupLostException explained =
        new GroupLostException(
            failure.getMessage()
                + ". This process runs in a Slurm batch script, which starts no other task unless"
                + " srun comes before the command");
    explained.initCause(failure);
    return explained;
  }

  private static void warnAboutUnknown(Set<String> names) {
    // GRADWIRE_CLASSPATH is read by the start scripts, before there is a JVM.
    List<String> known =
        Stream.concat(
                Stream.of(SettingKey.values()).map(SettingKey::key),
                Stream.of("GRADWIRE_CLASSPATH"))
            .toList();
    for (String name : names) {
      if (name.startsWith("GRADWIRE_") && !known.contains(name)) {
        LoggerFactory.getLogger(EnvironmentVariables.class)
            .warn(
                "{} is not a setting of this version of gradwire, and has no effect{}",
                name,
                NameSuggestions.hint(name, known));
      }
    }
  }
}
