package io.gradwire.cli.process;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import org.slf4j.LoggerFactory;

/**
 * Reads the pipes of child processes line by line, each on a thread of its own. It reads every pipe
 * to its end, because a full pipe would block the child.
 */
public final class ProcessOutputReader {
  /** How long to wait for the rest of a pipe whose process has exited. */
  private static final long DRAIN_TIMEOUT_MS = 10_000;

  /** The JVM prints this when the Vector API is enabled, and no flag silences it. */
  private static final String INCUBATOR_NOTICE =
      "WARNING: Using incubator modules: jdk.incubator.vector";

  private final List<Thread> threads = new CopyOnWriteArrayList<>();

  /** Passes each line that is not blank to the listener, without trailing white space. */
  public void readLines(InputStream pipe, Consumer<String> listener) {
    read(
        pipe,
        bytes -> {
          String line = new String(bytes, UTF_8).stripTrailing();
          if (!line.isEmpty()) {
            listener.accept(line);
          }
        });
  }

  /** Copies a process's standard error to this one's in whole lines, so that none interleave. */
  public void forwardErrors(Process process) {
    read(
        process.getErrorStream(),
        line -> {
          if (!new String(line, UTF_8).startsWith(INCUBATOR_NOTICE)) {
            System.err.writeBytes(line);
          }
        });
  }

  /** Waits for the last lines, once the processes have exited. */
  public void awaitEnd() throws InterruptedException {
    for (Thread thread : threads) {
      thread.join(DRAIN_TIMEOUT_MS);
    }
  }

  private void read(InputStream pipe, Consumer<byte[]> listener) {
    threads.add(ChildProcesses.startDaemon(() -> splitLines(pipe, listener)));
  }

  /** A line includes its end. That may be a carriage return, because progress bars use it. */
  private static void splitLines(InputStream pipe, Consumer<byte[]> listener) {
    ByteArrayOutputStream line = new ByteArrayOutputStream();
    try (pipe) {
      for (int next = pipe.read(); next >= 0; next = pipe.read()) {
        line.write(next);
        if (next == '\n' || next == '\r') {
          listener.accept(line.toByteArray());
          line.reset();
        }
      }
      listener.accept(line.toByteArray());
    } catch (IOException e) {
      LoggerFactory.getLogger(ProcessOutputReader.class)
          .debug("A pipe closed when its process exited", e);
    }
  }
}
