package io.gradwire.it;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.cli.process.LocalPorts;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests a user program with a different Netty version, locale, resolver or launcher. */
@Tag("slow")
class EnvironmentsIT {
  private static final String SECRET = "a secret, so that the workers speak TLS";

  private final List<TestProcess> runs = new ArrayList<>();
  private final Map<String, String> variables = new HashMap<>(TestProcess.FAST_START_VARIABLES);

  EnvironmentsIT() throws IOException {
    variables.put("MASTER_ADDR", "127.0.0.1");
    variables.put("MASTER_PORT", "" + LocalPorts.findFree());
    variables.put("GRADWIRE_JOIN_TIMEOUT", "1m");
  }

  @AfterEach
  void stop() {
    runs.forEach(TestProcess::close);
  }

  private static List<String> program(String... options) throws Exception {
    List<String> command = new ArrayList<>(TestProcess.javaCommand(MixedCallsProgram.class));
    command.addAll(1, List.of(options));
    return command;
  }

  /** Puts some Netty 4.1 jars first on the class path, and removes some 4.2 jars. */
  private static List<String> withOldNetty(String added, String removed) throws Exception {
    List<String> command = program();
    int at = command.indexOf("-cp") + 1;
    List<Path> old =
        BuildArtifacts.list(BuildArtifacts.ROOT.resolve("integration-tests/target/netty-4.1"));
    Stream<Path> own = Stream.of(command.get(at).split(File.pathSeparator)).map(Path::of);
    List<String> jars =
        Stream.concat(
                old.stream().filter(jar -> jar.getFileName().toString().matches(added)),
                own.filter(jar -> !jar.getFileName().toString().matches(removed)))
            .map(Path::toString)
            .toList();
    assertThat(jars).anyMatch(jar -> jar.contains("netty-transport-4.1."));
    command.set(at, String.join(File.pathSeparator, jars));
    return command;
  }

  private TestProcess start(List<String> command) throws IOException {
    TestProcess run = new TestProcess(variables, command);
    runs.add(run);
    return run;
  }

  private void assertThatTheyWorkTogether(List<List<String>> commands) throws Exception {
    variables.put("WORLD_SIZE", "" + commands.size());
    for (int rank = 0; rank < commands.size(); rank++) {
      variables.put("RANK", "" + rank);
      start(commands.get(rank));
    }
    String sum = "sum " + commands.size();
    for (TestProcess run : runs) {
      assertThat(run.output()).containsExactly(sum, sum, "mean 1", "mean 1");
      assertThat(run.errors()).doesNotContain("Exception", "Error");
    }
  }

  /**
   * Spring Boot replaces every Netty jar, Spark puts its own first, and Maven replaces only those
   * in use.
   */
  @ParameterizedTest
  @ValueSource(strings = {"", SECRET})
  void workersOnNetty41AloneOrMixedWith42WorkTogether(String secret) throws Exception {
    variables.put("GRADWIRE_SECRET", secret);
    assertThatTheyWorkTogether(
        List.of(
            withOldNetty(".*", "netty-.*-4\\.2\\..*"),
            withOldNetty(".*", ""),
            withOldNetty("(?!.*epoll).*", "netty-(?!.*epoll).*-4\\.2\\..*")));
  }

  @Test
  void aWorkerWithPersianDigitsWorksWithAnEnglishOne() throws Exception {
    assertThatTheyWorkTogether(
        List.of(
            program("-Duser.language=en", "-Duser.country=US"),
            program("-Duser.language=fa", "-Duser.country=IR")));
  }

  /** Only Linux has more than one IPv4 address on loopback. */
  @Test
  @EnabledOnOs(OS.LINUX)
  void aHostIsReachedAtTheLastOfItsAddresses(@TempDir Path folder) throws Exception {
    Path hosts =
        Files.write(
            folder.resolve("hosts"), List.of("127.0.0.2 head", "127.0.0.3 head", "127.0.0.1 head"));
    variables.put("MASTER_ADDR", "head");
    variables.put("GRADWIRE_BIND", "127.0.0.1");
    List<String> command = program("-Djdk.net.hosts.file=" + hosts);
    assertThatTheyWorkTogether(List.of(command, command));
  }

  @Test
  void aBatchScriptWithoutSrunGetsAClearError() throws Exception {
    variables.putAll(Map.of("SLURM_JOB_ID", "77", "SLURM_PROCID", "0", "SLURM_NTASKS", "4"));
    TestProcess placedBySlurm = start(program());
    // A process with an explicit rank may have peers on other machines, so it waits for them.
    variables.putAll(Map.of("RANK", "0", "WORLD_SIZE", "4", "GRADWIRE_JOIN_TIMEOUT", "100ms"));
    TestProcess placedByHand = start(program());

    assertThat(placedBySlurm.awaitStatus()).isOne();
    assertThat(placedBySlurm.errors()).contains("IllegalArgumentException", "4 tasks", "srun");
    assertThat(placedByHand.awaitStatus()).isOne();
    assertThat(placedByHand.errors()).contains("the group did not form", "srun");
  }
}
