package io.gradwire.it;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Tests the release archives, unpacked outside the checkout and started through a symbolic link
 * with no build tools.
 */
@Tag("slow")
class ArchiveIT {
  private static final String FULL = "gradwire";
  private static final String OPERATOR = "gradwire-operator";
  private static final String PARENT = "with two spaces";

  @TempDir static Path folder;
  private static Path tools;

  private static Path archive(String name) {
    return BuildArtifacts.ROOT.resolve(
        "cli/target/" + name + "-" + BuildArtifacts.VERSION + ".tar.gz");
  }

  private static Path home(String name) {
    return folder.resolve(PARENT).resolve(name + "-" + BuildArtifacts.VERSION);
  }

  @BeforeAll
  static void unpack() throws Exception {
    Files.createDirectory(folder.resolve(PARENT));
    tools = Files.createDirectory(folder.resolve("tools"));
    for (String name : List.of(FULL, OPERATOR)) {
      assertThat(archive(name)).as("an archive, which -Dquick builds only with -Parchive").exists();
      List<String> tar =
          List.of("tar", "-xzf", archive(name).toString(), "-C", folder.resolve(PARENT).toString());
      try (TestProcess run = new TestProcess(Map.of(), tar)) {
        run.output();
      }
      Files.createSymbolicLink(
          tools.resolve(name), tools.relativize(home(name).resolve("bin/gradwire")));
    }
    for (String tool : List.of("bash", "dirname", "readlink", "uname")) {
      Files.createSymbolicLink(
          tools.resolve(tool),
          Stream.of(System.getenv("PATH").split(File.pathSeparator))
              .map(entry -> Path.of(entry, tool))
              .filter(Files::isExecutable)
              .findFirst()
              .orElseThrow());
    }
  }

  /** Deletes the symbolic links, because JUnit would warn about each one. */
  @AfterAll
  static void unlink() throws IOException {
    if (tools != null) {
      for (Path link : BuildArtifacts.list(tools)) {
        Files.delete(link);
      }
    }
  }

  private static TestProcess start(String name, String javaOptions, String arguments)
      throws IOException {
    return start(name, Map.of("JAVA_OPTS", javaOptions), arguments);
  }

  private static TestProcess start(String name, Map<String, String> variables, String arguments)
      throws IOException {
    Map<String, String> all = new HashMap<>(variables);
    all.put("PATH", tools.toString());
    return new TestProcess(
        all,
        Stream.concat(Stream.of(tools.resolve(name).toString()), Stream.of(arguments.split(" ")))
            .toList());
  }

  /** The JVMs get only the script's own options. */
  @Test
  void theMainJobEndsWithItsReportAndWritesNothingWhereItWasUnpacked() throws Exception {
    List<Path> unpacked = BuildArtifacts.files(home(FULL));
    try (TestProcess run =
        start(
            FULL,
            "",
            "train --workers 2 --link 100mbit,50ms --compression local --steps 30 --dense-steps"
                + " 1")) {
      assertThat(String.join("\n", run.output()))
          .contains("MLP 4096-512-45", "the same on every worker", "speed-up", "pays below")
          .containsPattern("test accuracy +\\d+\\.\\d%")
          .containsPattern("against 8,482,996 dense")
          .containsPattern("compute .* waiting .* encode .* wire .* decode")
          .containsPattern("\\nlocal +[\\d,]+ .*\\ndgc +[\\d,]+ .*\\nnone +8,")
          .containsPattern("kernels +vector-");
      assertThat(run.errors())
          .contains("training 100%")
          .doesNotContain("incubator", "Exception", "libcuda");
    }
    assertThat(BuildArtifacts.files(home(FULL))).isEqualTo(unpacked);
  }

  @Test
  void theOperatorArchiveHasNoFrameworkAndAtMost25Megabytes() throws Exception {
    assertThat(Files.size(archive(OPERATOR))).isLessThanOrEqualTo(25_000_000);
    assertThat(BuildArtifacts.list(home(OPERATOR).resolve("lib")))
        .map(jar -> jar.getFileName().toString())
        .noneMatch(jar -> jar.matches(".*(nd4j|dl4j|deeplearning4j|djl|spark).*"));
  }

  @Test
  void theOperatorArchiveLaunchesAJobWithItsCoordinatorAndAServer() throws Exception {
    Path script = Files.writeString(folder.resolve("worker"), "echo $RANK $GRADWIRE_SERVERS");
    try (TestProcess run =
        start(
            OPERATOR,
            TestProcess.FAST_START_VARIABLES,
            "launch --workers 2 --servers 1 -- bash " + script)) {
      assertThat(run.output()).hasSize(2).allMatch(line -> line.matches("[01] 127.0.0.1:\\d+"));
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"train --workers 2", "bench allreduce -b 4K"})
  void theOperatorArchiveSaysWhichArchiveHasAnExperiment(String command) throws Exception {
    try (TestProcess run = start(OPERATOR, TestProcess.FAST_START_JVM_OPTIONS, command)) {
      assertThat(run.awaitStatus()).isEqualTo(2);
      assertThat(run.errors())
          .contains(command.split(" ")[0] + " is not in", archive(FULL).getFileName().toString())
          .doesNotContain("Exception");
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {FULL, OPERATOR})
  void itKnowsItsVersion(String name) throws Exception {
    try (TestProcess run = start(name, TestProcess.FAST_START_JVM_OPTIONS, "--version")) {
      assertThat(run.output()).containsExactly("gradwire " + BuildArtifacts.VERSION);
    }
  }

  @Test
  void theLanguageModelSaysHowToGetItsEngine() throws Exception {
    Path text = Files.writeString(folder.resolve("text"), "some words ".repeat(1000));
    try (TestProcess run =
        start(FULL, TestProcess.FAST_START_JVM_OPTIONS, "train --model lm --data " + text)) {
      assertThat(run.awaitStatus()).isEqualTo(1);
      assertThat(run.errors()).contains("-pl djl-engine").doesNotContain("Exception");
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {FULL, OPERATOR})
  void itUsesAGpuWithNoneOfNvidiasCompilers(String archive) throws Exception {
    List<String> names = new ArrayList<>();
    for (Path file : BuildArtifacts.files(home(archive))) {
      names.add(file.getFileName().toString());
      names.addAll(entries(file));
    }
    assertThat(names)
        .filteredOn(name -> name.matches("(?i).*(ptxcompiler|nvrtc).*\\.(so|dll)"))
        .isEmpty();

    Map<String, String> standIn = GpuIT.emulatedDriver("");
    standIn.compute("LD_LIBRARY_PATH", (name, driver) -> driver + ":" + driver + "/blas");
    try (TestProcess doctor = start(archive, standIn, "doctor --elements 3000")) {
      assertThat(doctor.output())
          .anyMatch(line -> line.contains("with cuBLAS 12"))
          .anyMatch(line -> line.startsWith("cuda:0"));
    }
  }

  private static List<String> entries(Path file) throws IOException {
    if (!file.toString().endsWith(".jar")) {
      return List.of();
    }
    try (ZipFile jar = new ZipFile(file.toFile())) {
      return jar.stream().map(ZipEntry::getName).toList();
    }
  }

  /** A jar that bundles other libraries also contains their poms. */
  @ParameterizedTest
  @ValueSource(strings = {FULL, OPERATOR})
  void theNoticeNamesTheLibrariesInsideOtherJars(String archive) throws Exception {
    Path home = home(archive);
    String notice = Files.readString(home.resolve("NOTICE")).toLowerCase(Locale.ROOT);
    List<String> copies = new ArrayList<>();
    for (Path jar : BuildArtifacts.list(home.resolve("lib"))) {
      entries(jar).stream()
          .filter(entry -> entry.matches("META-INF/maven/.*/pom.xml"))
          .map(entry -> entry.split("/")[3])
          .filter(name -> !jar.getFileName().toString().startsWith(name))
          .forEach(name -> copies.add(name.replaceFirst("-.*", "")));
    }
    assertThat(copies).contains("jctools").filteredOn(name -> !notice.contains(name)).isEmpty();
  }

  /** Each entry of NOTICE begins with its jars' names, without versions. */
  @ParameterizedTest
  @ValueSource(strings = {FULL, OPERATOR})
  void theNoticeCoversEveryJarAndItsLicencesAreThere(String archive) throws Exception {
    Path home = home(archive);
    assertThat(home.resolve("LICENSE"))
        .hasSameTextualContentAs(BuildArtifacts.ROOT.resolve("LICENSE"));
    String notice = Files.readString(home.resolve("NOTICE"));
    List<String> patterns =
        notice
            .lines()
            .filter(line -> line.startsWith("* "))
            .flatMap(line -> Stream.of(line.substring(2).split(", ")))
            .map(name -> name.replace("*", ".*") + "-\\d.*\\.jar")
            .toList();

    assertThat(BuildArtifacts.list(home.resolve("lib")))
        .map(jar -> jar.getFileName().toString())
        .filteredOn(jar -> patterns.stream().noneMatch(jar::matches))
        .as("the jars that src/archive/NOTICE lacks, in cli or experiments")
        .isEmpty();
    List<Path> jars = BuildArtifacts.list(home.resolve("lib"));
    assertThat(patterns)
        .filteredOn(
            name -> jars.stream().noneMatch(jar -> jar.getFileName().toString().matches(name)))
        .as("the entries of NOTICE that have no jar")
        .isEmpty();
    assertThat(Pattern.compile("licenses/[\\w.-]*\\w").matcher(notice).results())
        .isNotEmpty()
        .allSatisfy(name -> assertThat(home.resolve(name.group())).isNotEmptyFile());
  }
}
