package io.gradwire.internal.settings;

import io.gradwire.GroupLostException;
import io.gradwire.compress.internal.spec.Spelling;
import io.gradwire.transport.internal.EditedText;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;
import org.slf4j.LoggerFactory;

/** Merges the sources of each setting's text: the program's builder, the user's environment and a launcher. Loading this class creates no logger, since a program may need its rank in order to set up logging. */
public final class Environment {

  private Environment() {}

  /** Returns the environment with the builder's values applied over it. Empty variables are left out. */
  static Map<String, String> under(Map<Variable, String> given, Map<String, String> environment) {
    warnOfUnknown(environment.keySet());
    Map<String, String> values = new HashMap<>(environment);
    given.forEach((variable, value) -> values.put(variable.key(), value));
    tidy(values);
    // A program that sets a master address forms its own group, even under a launcher.
    if (given.containsKey(Variable.MASTER_ADDR) && !given.containsKey(Variable.COORDINATOR)) {
      values.remove(Variable.COORDINATOR.key());
    }
    // A key from the program overrides a secret from the environment, and the reverse.
    if (given.containsKey(Variable.SECRET) != given.containsKey(Variable.KEY_FILE)) {
      values.remove(
          (given.containsKey(Variable.SECRET) ? Variable.KEY_FILE : Variable.SECRET).key());
    }
    Launcher.place(values, given);
    return values;
  }

  /** Removes the line ends, byte order marks and spaces that a settings file leaves in values, and then the empty values. */
  private static void tidy(Map<String, String> values) {
    values.replaceAll((name, value) -> EditedText.tidy(value));
    values.values().removeIf(String::isEmpty);
  }

  /** Returns this process's environment variables, without the empty ones. */
  public static Map<String, String> current() {
    Map<String, String> values = new HashMap<>(System.getenv());
    tidy(values);
    return values;
  }

  /** Returns the rank that the user or a launcher has given this process, unparsed. */
  public static Optional<String> rank(Map<String, String> environment) {
    Map<String, String> values = new HashMap<>(environment);
    tidy(values);
    return Optional.ofNullable(values.get(Variable.RANK.key()))
        .or(() -> Launcher.of(values).map(Launcher::rank));
  }

  /** Adds the likely cause to the error of a group that failed to form, if the environment suggests one. */
  public static GroupLostException explain(
      GroupLostException failure, Map<String, String> environment) {
    if (!Launcher.lacksSrun(environment)) {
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

  private static void warnOfUnknown(Set<String> names) {
    // GRADWIRE_CLASSPATH is read by the start scripts, before there is a JVM.
    List<String> known =
        Stream.concat(
                Stream.of(Variable.values()).map(Variable::key), Stream.of("GRADWIRE_CLASSPATH"))
            .toList();
    for (String name : names) {
      if (name.startsWith("GRADWIRE_") && !known.contains(name)) {
        LoggerFactory.getLogger(Environment.class)
            .warn(
                "{} is not a setting of this version of gradwire, and has no effect{}",
                name,
                Spelling.hint(name, known));
      }
    }
  }
}
