package io.gradwire.it;

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Class data sharing (CDS) archives of the classes that a short job loads, which make later JVMs
 * start faster. An archive fits only a class path that begins like its own, so there is one for
 * each of the two class paths of {@code bin/gradwire}. A JVM that cannot use its archive runs
 * without.
 *
 * @param workerFlags the JVM flags for the class path with the frameworks
 * @param operatorFlags those for the class path of {@code launch} and the other operators' commands
 */
record ClassDataArchive(String workerFlags, String operatorFlags) {
  /** Two ranks train, so that the archive has the network's classes too. */
  private static final String WORKER_SCRIPT =
      "export JAVA_OPTS=$1; [ $RANK != 0 ] || JAVA_OPTS+=\" -XX:ArchiveClassesAtExit=$2\";"
          + " exec \"$0\" train --steps 2 --dense-steps 0";

  /** Creates both archives in one job, and adds the flags that use them to {@code jvmFlags}. */
  static ClassDataArchive create(String script, String jvmFlags) {
    try {
      String worker = newFile();
      String operator = newFile();
      ProcessBuilder builder =
          new ProcessBuilder(
                  script,
                  "launch",
                  "--workers",
                  "2",
                  "--",
                  "bash",
                  "-c",
                  WORKER_SCRIPT,
                  script,
                  jvmFlags,
                  worker)
              .redirectErrorStream(true)
              .redirectOutput(ProcessBuilder.Redirect.DISCARD);
      builder.environment().keySet().removeIf(TestProcess::isSetting);
      builder.environment().put("JAVA_HOME", System.getProperty("java.home"));
      builder.environment().put("GRADWIRE_KERNELS", "scalar");
      builder.environment().put("JAVA_OPTS", jvmFlags + " -XX:ArchiveClassesAtExit=" + operator);
      Process process = builder.start();
      boolean made = process.waitFor(2, TimeUnit.MINUTES) && process.exitValue() == 0;
      process.descendants().forEach(ProcessHandle::destroyForcibly);
      process.destroyForcibly();
      // A JVM with different modules would warn that it cannot use the whole archive.
      String withArchive = jvmFlags + " -Xlog:disable -XX:SharedArchiveFile=";
      if (made) {
        return new ClassDataArchive(withArchive + worker, withArchive + operator);
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    return new ClassDataArchive(jvmFlags, jvmFlags);
  }

  private static String newFile() throws IOException {
    File file = Files.createTempFile("gradwire-classes", ".jsa").toFile();
    file.deleteOnExit();
    return file.toString();
  }

  /** Returns JVM flags with the archive that fits a command of {@code bin/gradwire}. */
  String flagsFor(String command, String flags) {
    return command.matches("launch|coordinator|server|relay|keygen|status|doctor")
        ? flags.replace(workerFlags, operatorFlags)
        : flags;
  }

  /**
   * Puts the output of {@code gradwire classpath} in the order of the workers' archive: the main
   * jar, and then the libraries as their folder lists them.
   */
  static String inArchiveOrder(String classPath, Path libraries) {
    List<String> order = List.of(libraries.toFile().list());
    return Stream.of(classPath.split(File.pathSeparator))
        .sorted(Comparator.comparingInt(jar -> order.indexOf(new File(jar).getName())))
        .collect(Collectors.joining(File.pathSeparator));
  }
}
