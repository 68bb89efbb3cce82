package io.gradwire.cli.process;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.cli.Main;
import io.gradwire.cli.launch.LocalJob;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.slf4j.LoggerFactory;

/**
 * Starts copies of this program in child JVMs, such as the workers for {@code --workers}, and
 * forwards their error output.
 */
public final class SelfLauncher {
  public static final String VECTOR_API_OPTION = "--add-modules=jdk.incubator.vector";

  /** How long to wait for the remaining output of a process that has exited. */
  public static final long DRAIN_TIMEOUT_MS = 2000;

  private static final String WORKER_PROPERTY = "gradwire.worker";

  /** The JVM prints this when the Vector API is enabled, and no flag silences it. */
  private static final String INCUBATOR_NOTICE =
      "WARNING: Using incubator modules: jdk.incubator.vector";

  private SelfLauncher() {}

  public static boolean isWorker() {
    return Boolean.getBoolean(WORKER_PROPERTY);
  }

  public static int run(List<String> arguments, LocalJob job) throws InterruptedException {
    List<String> command = javaCommand(List.of(VECTOR_API_OPTION), Main.class, arguments);
    List<Thread> forwarders = new ArrayList<>();
    try {
      return job.run(
          new ProcessBuilder(command).redirectOutput(ProcessBuilder.Redirect.INHERIT),
          worker -> forwarders.add(forwardErrors(worker)));
    } finally {
      for (Thread forwarder : forwarders) {
        forwarder.join(DRAIN_TIMEOUT_MS);
      }
    }
  }

  /**
   * Builds the command line for a child JVM. It inherits this JVM's options, which override {@code
   * options}.
   */
  public static List<String> javaCommand(List<String> options, Class<?> main, List<String> arguments) {
    List<String> command = new ArrayList<>();
    command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    command.addAll(options);
    command.addAll(ManagementFactory.getRuntimeMXBean().getInputArguments());
    command.add("-D" + WORKER_PROPERTY + "=true");
    command.addAll(List.of("-cp", System.getProperty("java.class.path"), main.getName()));
    command.addAll(arguments);
    return command;
  }

  /**
   * In a child JVM, arranges to halt when standard input closes. That happens when the parent dies,
   * even by SIGKILL.
   */
  public static void exitWithParent() {
    if (isWorker()) {
      startDaemon(
          () -> {
            drain(System.in);
            Runtime.getRuntime().halt(1);
          });
    }
  }

  /** Reads and discards a pipe from another process until it closes. */
  public static void drain(InputStream pipe) {
    try {
      pipe.transferTo(OutputStream.nullOutputStream());
    } catch (IOException e) {
      LoggerFactory.getLogger(SelfLauncher.class)
          .debug("A pipe was closed because its process exited", e);
    }
  }

  /** Copies a process's standard error to this one's on a new thread, and returns that thread. */
  public static Thread forwardErrors(Process process) {
    return startDaemon(() -> forwardLines(process.getErrorStream()));
  }

  /**
   * Copies whole lines, so that workers' messages do not interleave. A carriage return also ends a
   * line, because progress bars use it.
   */
  private static void forwardLines(InputStream errors) {
    ByteArrayOutputStream line = new ByteArrayOutputStream();
    try (errors) {
      for (int next = errors.read(); next >= 0; next = errors.read()) {
        line.write(next);
        if (next == '\n' || next == '\r') {
          if (!line.toString(UTF_8).startsWith(INCUBATOR_NOTICE)) {
            line.writeTo(System.err);
          }
          line.reset();
        }
      }
      line.writeTo(System.err);
    } catch (IOException e) {
      System.err.println("gradwire: lost a worker's messages: " + e.getMessage());
    }
  }

  public static Thread startDaemon(Runnable task) {
    Thread thread = new Thread(task);
    thread.setDaemon(true);
    thread.start();
    return thread;
  }
}
