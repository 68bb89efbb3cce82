package io.gradwire.experiments.simulation;

import static java.util.stream.Collectors.joining;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.experiments.simulation.world.SimScenario;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.Predicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import javax.tools.ToolProvider;

/**
 * A change that breaks one invariant of the library. The source marks the statement that upholds it
 * with a comment, {@code // Invariant: TEXT.} A bug names no file and no identifier, so it survives
 * a rename or a move.
 *
 * @param pattern a regular expression for the part of that statement to replace
 * @param scenarios the kind of job in which to look for the bug
 */
record PlantedBug(
    String invariant, String pattern, String replacement, Predicate<SimScenario> scenarios) {
  private static final List<String> MODULES =
      List.of("compress-core", "transport", "collectives", "parameter-server", "training");
  private static final String NAME = "(\\w+(?:\\(\\))?(?:\\.\\w+(?:\\(\\))?)*)";
  private static final String WHOLE_STATEMENT = "(?s).+";

  static PlantedBug removing(String invariant) {
    return new PlantedBug(invariant, WHOLE_STATEMENT, "", any -> true);
  }

  static PlantedBug repeating(String invariant) {
    return new PlantedBug(invariant, WHOLE_STATEMENT, "$0 $0", any -> true);
  }

  /**
   * Replaces the first match of {@code code} in the statement. In {@code code}, each {@code _}
   * stands for a name such as {@code a.b().c}, which {@code replacement} can use as $1, $2 and on.
   */
  static PlantedBug replacing(String invariant, String code, String replacement) {
    String pattern =
        Arrays.stream(code.split("(?=[_ ])|(?<=[_ ])"))
            .map(
                token -> token.equals("_") ? NAME : token.isBlank() ? "\\s*" : Pattern.quote(token))
            .collect(joining());
    return new PlantedBug(invariant, pattern, replacement, any -> true);
  }

  /** Limits the search for a rare bug to the kind of job that can show it. */
  <S extends SimScenario> PlantedBug in(Class<S> type, Predicate<S> kind) {
    return new PlantedBug(
        invariant, pattern, replacement, scenario -> kind.test(type.cast(scenario)));
  }

  /** Compiles a copy of the marked source file, with the bug, into {@code folder}. */
  void compileInto(Path folder) throws IOException {
    String marker = "// Invariant: " + invariant + ".\n";
    Path file = fileWith(marker);
    String source = Files.readString(file);
    int start = source.indexOf(marker) + marker.length();
    int end = endOfStatement(source, start);
    Matcher match = Pattern.compile(pattern).matcher(source.substring(start, end));
    assertThat(match.find()).as("%s matches %s", pattern, source.substring(start, end)).isTrue();
    Path copy =
        Files.writeString(
            folder.resolve(file.getFileName()),
            source.substring(0, start) + match.replaceFirst(replacement) + source.substring(end));
    String classPath = System.getProperty("java.class.path");
    String[] arguments = {"-proc:none", "-cp", classPath, "-d", folder.toString(), copy.toString()};
    assertThat(ToolProvider.getSystemJavaCompiler().run(null, null, null, arguments)).isZero();
  }

  private static Path fileWith(String marker) throws IOException {
    List<Path> marked = new ArrayList<>();
    for (String module : MODULES) {
      try (Stream<Path> files = Files.walk(Path.of("..", module, "src", "main", "java"))) {
        for (Path file : files.filter(Files::isRegularFile).toList()) {
          if (Files.readString(file).contains(marker)) {
            marked.add(file);
          }
        }
      }
    }
    assertThat(marked).as("the source files with %s", marker).hasSize(1);
    return marked.get(0);
  }

  /** The position after the first semicolon or opening brace that is outside parentheses. */
  private static int endOfStatement(String source, int start) {
    int depth = 0;
    for (int at = start; ; at++) {
      char next = source.charAt(at);
      depth += next == '(' ? 1 : next == ')' ? -1 : 0;
      if (depth == 0 && (next == ';' || next == '{')) {
        return at + 1;
      }
    }
  }

  @Override
  public String toString() {
    return invariant;
  }
}
