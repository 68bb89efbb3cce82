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

/**
 * Settles which text each setting has: the program's, the user's or a launcher's. It makes no
 * logger as it loads, since a program may ask for its rank in order to set logging up.
 */
public final class Environment {

  private Environment() {}

  /** The variables with a builder's values over them. One that is empty is left out. */
  static Map<String, String> under(Map<Variable, String> given, Map<String, String> environment) {
    warnOfUnknown(environment.keySet());
    Map<String, String> values = new HashMap<>(environment);
    given.forEach((variable, value) -> values.put(variable.key(), value));
    tidy(values);
    // A program that names a master forms a group of its own, even under a launcher.
    if (given.containsKey(Variable.MASTER_ADDR) && !given.containsKey(Variable.COORDINATOR)) {
      values.remove(Variable.COORDINATOR.key());
    }
    // Nor does the environment's secret get in the way of a program's key, or the reverse.
    if (given.containsKey(Variable.SECRET) != given.containsKey(Variable.KEY_FILE)) {
      values.remove(
          (given.containsKey(Variable.SECRET) ? Variable.KEY_FILE : Variable.SECRET).key());
    }
    Launcher.place(values, given);
    return values;
  }

  /** A file of settings leaves its line ends, marks and stray spaces in the values. */
  private static void tidy(Map<String, String> values) {
    values.replaceAll((name, value) -> EditedText.tidy(value));
    values.values().removeIf(String::isEmpty);
  }

  /** This process's variables, without those that are empty. */
  public static Map<String, String> current() {
    Map<String, String> values = new HashMap<>(System.getenv());
    tidy(values);
    return values;
  }

  /** The rank that the user or a launcher has given this process, as it is written. */
  public static Optional<String> rank(Map<String, String> environment) {
    Map<String, String> values = new HashMap<>(environment);
    tidy(values);
    return Optional.ofNullable(values.get(Variable.RANK.key()))
        .or(() -> Launcher.of(values).map(Launcher::rank));
  }

  /** Adds the likely cause to the failure of a group to form, if the variables show one. */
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
    // The scripts read the class path, before there is a JVM.
    List<String> known =
        Stream.concat(
                Stream.of(Variable.values()).map(Variable::key), Stream.of("GRADWIRE_CLASSPATH"))
            .toList();
    for (String name : names) {
      if (name.startsWith("GRADWIRE_") && !known.contains(name)) {
        LoggerFactory.getLogger(Environment.class)
            .warn(
                "{} is not a setting of this gradwire, and has no effect{}",
                name,
                Spelling.hint(name, known));
      }
    }
  }
}
