package io.gradwire.it;

import static java.util.stream.Collectors.joining;
import static org.assertj.core.api.Assertions.assertThat;

import com.tngtech.archunit.core.domain.Dependency;
import com.tngtech.archunit.core.importer.ClassFileImporter;
import io.gradwire.it.BuildArtifacts.Artifact;
import java.io.File;
import java.io.IOException;
import java.lang.module.ModuleDescriptor;
import java.lang.module.ModuleFinder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.jar.JarFile;
import java.util.spi.ToolProvider;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The BOM, and the published jars as modules. */
class PackagesIT {
  private static final List<Artifact> JARS = BuildArtifacts.publishedJars();

  @Test
  void theBomManagesEveryPublishedJarAndNothingOfOthers() {
    Path bom = BuildArtifacts.ROOT.resolve("bom/target/published.pom");
    String managed = "/project/dependencyManagement/dependencies/dependency/";

    assertThat(BuildArtifacts.select(bom, managed + "artifactId"))
        .containsAll(JARS.stream().map(Artifact::name).toList());
    assertThat(BuildArtifacts.select(bom, managed + "groupId")).containsOnly("io.gradwire");
    assertThat(BuildArtifacts.select(bom, managed + "version")).containsOnly("${project.version}");
    assertThat(BuildArtifacts.select(bom, "/project/parent")).isEmpty();
  }

  private static ModuleDescriptor module(Artifact artifact) {
    return ModuleFinder.of(artifact.jar()).findAll().iterator().next().descriptor();
  }

  /** The compiler checks this only for a module that has a descriptor. */
  @Test
  void everyJarNamesItsModuleAndUsesOnlyWhatIsExportedToIt() throws IOException {
    Map<String, ModuleDescriptor> owners = new HashMap<>();
    for (Artifact artifact : JARS) {
      ModuleDescriptor module = module(artifact);
      assertThat(module.name()).as("module.name in %s", artifact).startsWith("io.gradwire.");
      module.packages().forEach(name -> assertThat(owners.put(name, module)).as(name).isNull());
    }

    Set<String> missing = new TreeSet<>();
    for (Artifact artifact : JARS) {
      ModuleDescriptor user = module(artifact);
      if (user.isAutomatic()) {
        for (String used : packagesUsedBy(artifact)) {
          ModuleDescriptor owner = owners.getOrDefault(used, user);
          if (!owner.isAutomatic() && !exports(owner, used, user)) {
            missing.add(owner.name() + ": exports " + used + " to " + user.name());
          }
        }
      }
    }
    assertThat(missing).as("what module-info.java lacks").isEmpty();
  }

  private static List<String> packagesUsedBy(Artifact artifact) throws IOException {
    try (JarFile jar = new JarFile(artifact.jar().toFile())) {
      return new ClassFileImporter()
          .importJar(jar).stream()
              .flatMap(type -> type.getDirectDependenciesFromSelf().stream())
              .map(Dependency::getTargetClass)
              .map(type -> type.getBaseComponentType().getPackageName())
              .toList();
    }
  }

  private static boolean exports(ModuleDescriptor owner, String name, ModuleDescriptor user) {
    return owner.exports().stream()
        .filter(export -> export.source().equals(name))
        .anyMatch(export -> !export.isQualified() || export.targets().contains(user.name()));
  }

  private static String libraries(String pattern) throws IOException {
    return BuildArtifacts.list(BuildArtifacts.ROOT.resolve("cli/target/lib")).stream()
        .filter(jar -> jar.getFileName().toString().matches(pattern))
        .map(Path::toString)
        .collect(joining(File.pathSeparator));
  }

  @Test
  void aModuleRunsWithItsOwnCodecTheVectorsAndNettysNativeCode(@TempDir Path classes)
      throws Exception {
    String modules =
        Stream.concat(
                JARS.stream().map(artifact -> artifact.jar().toString()),
                Stream.of(libraries("(netty|slf4j|lz4|microraft|commons-io|jspecify)-.*")))
            .collect(joining(File.pathSeparator));
    String[] javac =
        Stream.of(
                List.of("-proc:none", "-p", modules, "-d", classes),
                List.of(BuildArtifacts.ROOT.resolve("examples/random-k/RandomK.java")),
                BuildArtifacts.files(
                    BuildArtifacts.ROOT.resolve("integration-tests/src/modular/java")))
            .flatMap(List::stream)
            .map(Object::toString)
            .toArray(String[]::new);
    assertThat(ToolProvider.findFirst("javac").orElseThrow().run(System.out, System.err, javac))
        .isZero();

    try (TestProcess run =
        TestProcess.gradwire(
            Map.of(
                "GRADWIRE_SECRET",
                "a secret, so that the workers speak TLS",
                "CUDA_VISIBLE_DEVICES",
                "0"),
            "launch --workers 2 --",
            Path.of(System.getProperty("java.home"), "bin", "java").toString(),
            "-XX:TieredStopAtLevel=1",
            "--add-modules=ALL-MODULE-PATH,jdk.incubator.vector",
            "-cp",
            libraries("jcu.*"),
            "-p",
            modules + File.pathSeparator + classes,
            "-m",
            "com.example/com.example.Modular")) {
      boolean linux = System.getProperty("os.name").equals("Linux");
      assertThat(run.output())
          .hasSize(2)
          .containsOnly(
              String.format(
                  Locale.ROOT, "means [1.5, 1.5, 1.5, 1.5], epoll %s, BoringSSL %<s", linux));
      assertThat(run.errors()).doesNotContain("scalar", "Exception", "Error");
      if (!Files.exists(Path.of("/dev/nvidiactl"))) {
        // A provider's reason for being unavailable appears only if ServiceLoader has found it.
        assertThat(run.errors()).contains("Compressing on the CPU, because");
      }
    }
  }
}
