package io.gradwire.it;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.TimeUnit;

/**
 * A class data sharing (CDS) archive of the classes that a short run loads. It makes each later JVM
 * start about a sixth faster.
 */
final class ClassDataArchive {
  private ClassDataArchive() {}

  /**
   * Creates the archive, and returns the JVM flags that use it. A JVM that cannot use it runs
   * without.
   */
  static String createAndGetFlags(String script, String jvmFlags) {
    try {
      Path archive = Files.createTempFile("gradwire-classes", ".jsa");
      archive.toFile().deleteOnExit();
      ProcessBuilder builder =
          new ProcessBuilder(script, "train", "--steps", "2", "--dense-steps", "0")
              .redirectErrorStream(true)
              .redirectOutput(ProcessBuilder.Redirect.DISCARD);
      builder.environment().keySet().removeIf(TestProcess::isSetting);
      builder.environment().put("JAVA_HOME", System.getProperty("java.home"));
      builder.environment().put("GRADWIRE_KERNELS", "scalar");
      builder.environment().put("JAVA_OPTS", jvmFlags + " -XX:ArchiveClassesAtExit=" + archive);
      Process process = builder.start();
      boolean made = process.waitFor(2, TimeUnit.MINUTES) && process.exitValue() == 0;
      process.destroyForcibly();
      // A JVM with different modules would warn on standard error that it cannot use the whole
      // archive.
      return made ? jvmFlags + " -Xlog:disable -XX:SharedArchiveFile=" + archive : jvmFlags;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      return jvmFlags;
    }
  }
}
