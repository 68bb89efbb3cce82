package io.gradwire.cli;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.slf4j.LoggerFactory;

/** Workers that run this same program with the same arguments, each in a JVM of its own. */
final class OwnWorkers {
  static final String VECTORS = "--add-modules=jdk.incubator.vector";

  /** How long the last messages of a process that has ended may take. */
  static final long DRAIN_MS = 2000;

  private static final String WORKER_PROPERTY = "gradwire.worker";

  /** The JVM prints this for the Vector API, and no flag silences it. */
  private static final String INCUBATOR_NOTICE =
      "WARNING: Using incubator modules: jdk.incubator.vector";

  private OwnWorkers() {}

  static boolean isWorker() {
    return Boolean.getBoolean(WORKER_PROPERTY);
  }

  static int run(List<String> arguments, LocalJob job) throws InterruptedException {
    List<String> command = command(List.of(VECTORS), Main.class, arguments);
    List<Thread> relays = new ArrayList<>();
    try {
      return job.run(
          new ProcessBuilder(command).redirectOutput(ProcessBuilder.Redirect.INHERIT),
          worker -> relays.add(relayErrors(worker)));
    } finally {
      for (Thread relay : relays) {
        relay.join(DRAIN_MS);
      }
    }
  }

  /** Starts a JVM like this one, whose own options prevail over {@code options}. */
  static List<String> command(List<String> options, Class<?> main, List<String> arguments) {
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
   * In a worker, ends the JVM when its standard input does: the parent has died, even if by
   * SIGKILL.
   */
  static void endWithParent() {
    if (isWorker()) {
      background(
          () -> {
            drain(System.in);
            Runtime.getRuntime().halt(1);
          });
    }
  }

  /** Reads a pipe from another process to its end. */
  static void drain(InputStream pipe) {
    try {
      pipe.transferTo(OutputStream.nullOutputStream());
    } catch (IOException e) {
      LoggerFactory.getLogger(OwnWorkers.class).debug("A pipe has ended with its process", e);
    }
  }

  /** Copies a process's standard error to ours, on the thread that it returns. */
  static Thread relayErrors(Process process) {
    return background(() -> relay(process.getErrorStream()));
  }

  /**
   * Copies whole lines, so that workers' messages do not mix. A progress bar ends its with a
   * return.
   */
  private static void relay(InputStream errors) {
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

  static Thread background(Runnable task) {
    Thread thread = new Thread(task);
    thread.setDaemon(true);
    thread.start();
    return thread;
  }
}
