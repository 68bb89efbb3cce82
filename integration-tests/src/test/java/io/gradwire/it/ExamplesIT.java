package io.gradwire.it;

import static java.util.stream.Collectors.joining;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.it.BuildArtifacts.Artifact;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Every Maven project in examples/, built outside the checkout against this build's artifacts. */
@Tag("slow")
class ExamplesIT {
  private static final Pattern RESULT =
      Pattern.compile("accuracy ([\\d.]+), weights (\\p{XDigit}+)");

  @TempDir static Path folder;

  /** Builds all examples in one Maven run, under an aggregator pom. */
  @BeforeAll
  static void build() throws Exception {
    StringBuilder modules = new StringBuilder();
    for (Path example : BuildArtifacts.list(BuildArtifacts.ROOT.resolve("examples"))) {
      if (Files.exists(example.resolve("pom.xml"))) {
        assertThat(BuildArtifacts.select(example.resolve("pom.xml"), "/project/parent")).isEmpty();
        copySources(example, folder.resolve(example.getFileName()));
        modules.append("<module>").append(example.getFileName()).append("</module>");
      }
    }
    Path pom =
        Files.writeString(
            folder.resolve("pom.xml"),
            String.format(
                Locale.ROOT,
                """
                <project>
                  <modelVersion>4.0.0</modelVersion>
                  <groupId>com.example</groupId>
                  <artifactId>all</artifactId>
                  <version>1</version>
                  <packaging>pom</packaging>
                  <modules>%s</modules>
                </project>
                """,
                modules));

    List<String> command = new ArrayList<>();
    command.add(Path.of(System.getProperty("maven.home"), "bin", "mvn").toString());
    command.addAll(List.of("-B", "-q", "-f", pom.toString(), "package"));
    command.add("-Dmaven.repo.local=" + install());
    for (String name : List.of("native.platform", "pytorch.platform")) {
      command.add("-D" + name + "=" + System.getProperty(name));
    }
    if (Files.exists(Path.of(System.getProperty("maven.settings")))) {
      command.addAll(List.of("-s", System.getProperty("maven.settings")));
    }
    if (System.getProperty("maven.mode").equals("offline=true")) {
      command.add("-o");
    }
    try (TestProcess run =
        new TestProcess(Map.of("MAVEN_OPTS", TestProcess.FAST_START_JVM_OPTIONS), command)) {
      int status = run.awaitStatus();
      assertThat(status).as("%s%n%s", String.join("\n", run.outputSoFar()), run.errors()).isZero();
    }
  }

  private static void copySources(Path from, Path to) throws IOException {
    for (Path file : BuildArtifacts.files(from)) {
      if (!file.startsWith(from.resolve("target"))) {
        Path copy = to.resolve(from.relativize(file));
        Files.createDirectories(copy.getParent());
        Files.copy(file, copy);
      }
    }
  }

  /**
   * Creates a local repository that holds this build's artifacts and links to the user's repository
   * for everything else. Nothing is downloaded twice, and no gradwire artifact is written to or
   * read from the user's repository.
   */
  private static Path install() throws IOException {
    Path users = Path.of(System.getProperty("maven.repository")).toAbsolutePath();
    Path repository = folder.resolve("repository");
    Path ours = Files.createDirectories(repository.resolve("io/gradwire"));
    for (String level : List.of("", "io")) {
      for (Path entry : BuildArtifacts.list(users.resolve(level))) {
        Path link = repository.resolve(users.relativize(entry));
        if (!ours.startsWith(link)) {
          Files.createSymbolicLink(link, entry);
        }
      }
    }
    for (Artifact artifact : BuildArtifacts.published()) {
      Path home =
          Files.createDirectories(ours.resolve(artifact.name()).resolve(BuildArtifacts.VERSION));
      Files.copy(artifact.pom(), home.resolve(artifact.file("pom")));
      if (artifact.hasJar()) {
        Files.copy(artifact.jar(), home.resolve(artifact.file("jar")));
      }
    }
    return repository;
  }

  /** Deletes the symbolic links, because JUnit would warn about each one. */
  @AfterAll
  static void unlink() throws IOException {
    try (Stream<Path> entries = Files.walk(folder)) {
      for (Path link : entries.filter(Files::isSymbolicLink).toList()) {
        Files.delete(link);
      }
    }
  }

  /** The command that runs a built example. */
  private static String[] java(String example) {
    return new String[] {
      Path.of(System.getProperty("java.home"), "bin", "java").toString(),
      "-XX:TieredStopAtLevel=1",
      "-XX:+UseSerialGC",
      "-jar",
      folder.resolve(example).resolve("target").resolve(example + ".jar").toString()
    };
  }

  @ParameterizedTest
  @ValueSource(strings = {"plain-java", "adapter", "dl4j", "djl"})
  void twoWorkersLearnTheSameWeights(String example) throws Exception {
    String monitored = List.of("dl4j", "djl").contains(example) ? " --metrics-port 0" : "";
    List<String> command = new ArrayList<>(List.of(java(example)));
    Path run = folder.resolve("run-" + example);
    command.add(run.toString());
    try (TestProcess job =
        TestProcess.gradwire(
            TestProcess.FAST_START_VARIABLES,
            "launch --workers 2" + monitored + " --",
            command.toArray(String[]::new))) {
      List<MatchResult> ranks = RESULT.matcher(String.join("\n", job.output())).results().toList();

      assertThat(ranks).hasSize(2);
      assertThat(ranks.get(0).group(2)).as("the weights").isEqualTo(ranks.get(1).group(2));
      assertThat(Double.parseDouble(ranks.get(0).group(1))).as("the accuracy").isGreaterThan(0.9);
      if (!example.equals("plain-java")) {
        assertThat(run.resolve("model-epoch-8")).isNotEmptyDirectory();
      }
    }
  }

  @Test
  void theExampleAdapterHasPassedTheContractInItsBuild() throws Exception {
    Path report =
        folder.resolve("adapter/target/surefire-reports/com.example.LogisticAdapterTest.txt");

    assertThat(Files.readString(report))
        .containsPattern("Tests run: [1-9]\\d, Failures: 0, Errors: 0, Skipped: 0");
  }

  @Test
  void twoSparkTasksLearnTheCircle() throws Exception {
    Path target = folder.resolve("spark/target");
    List<String> command = new ArrayList<>(List.of(java("spark")).subList(0, 3));
    command.addAll(
        List.of(
            "-Dspark.ui.enabled=false",
            "-cp",
            Stream.of("spark.jar", "provided/*", "lib/*")
                .map(entry -> target + File.separator + entry)
                .collect(joining(File.pathSeparator)),
            "com.example.TrainOnSpark",
            folder.resolve("checkpoints").toString(),
            "2"));
    Map<String, String> variables =
        Map.of(
            "SPARK_LOCAL_IP",
            "127.0.0.1",
            "SPARK_LOCAL_HOSTNAME",
            "127.0.0.1",
            "OMP_NUM_THREADS",
            "1");

    try (TestProcess run = new TestProcess(variables, command)) {
      assertThat(run.output()).anyMatch(line -> line.matches("accuracy (0.9[5-9]|1.00)\\d"));
    }
  }

  /** The allowed dependencies are listed, so that adding one is deliberate. */
  @Test
  void collectivesAloneBringNoFrameworkCudaOrLoggingBackendAndUnder12Megabytes() throws Exception {
    List<Path> jars = BuildArtifacts.list(folder.resolve("plain-java/target/lib"));

    assertThat(jars)
        .extracting(jar -> jar.getFileName().toString().replaceAll("^(netty)-.*|-\\d.*", "$1"))
        .containsOnly(
            "gradwire-collectives",
            "gradwire-compress-core",
            "gradwire-transport",
            "jspecify",
            "commons-io",
            "lz4-java",
            "microraft",
            "netty",
            "slf4j-api");
    assertThat(jars.stream().mapToLong(jar -> jar.toFile().length()).sum()).isLessThan(12_000_000);
  }

  @Test
  void everySnippetOfTheReadmeIsInAnExample() throws Exception {
    StringBuilder sources = new StringBuilder();
    for (Path file : BuildArtifacts.files(BuildArtifacts.ROOT.resolve("examples"))) {
      if (file.toString().endsWith(".java") || file.endsWith("pom.xml")) {
        sources.append(unindented(Files.readString(file)));
      }
    }
    List<String> snippets =
        Pattern.compile("(?s)```(?:java|xml)\n(.*?)```")
            .matcher(Files.readString(BuildArtifacts.ROOT.resolve("README.md")))
            .results()
            .map(block -> unindented(block.group(1)))
            .toList();

    assertThat(snippets).isNotEmpty();
    assertThat(snippets.stream().filter(snippet -> sources.indexOf(snippet) < 0))
        .as("the README's snippets that are in no example")
        .isEmpty();
  }

  private static String unindented(String text) {
    return text.lines().map(String::strip).collect(joining("\n", "\n", "\n"));
  }
}
