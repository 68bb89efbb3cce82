package io.gradwire.experiments.soak;

import io.gradwire.cli.process.ProcessGroup;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Map;

/**
 * A process that the soak test has suspended with SIGSTOP. Java cannot send that signal, so a shell
 * does. The shell sends SIGCONT when its standard input closes, so no process stays suspended if
 * this JVM is killed.
 */
final class SuspendedProcess {
  private static final String SCRIPT = "kill -STOP $0; echo; read -r line; kill -CONT $0";

  private final Process shell;

  /** Suspends the process, and returns once the signal has been sent. */
  SuspendedProcess(Process target, ProcessGroup processes) {
    shell =
        processes.start(
            new ProcessBuilder("sh", "-c", SCRIPT, Long.toString(target.pid()))
                .redirectError(ProcessBuilder.Redirect.DISCARD),
            Map.of());
    try {
      shell.getInputStream().readNBytes(1);
    } catch (IOException e) {
      throw new UncheckedIOException("cannot freeze a worker: " + e.getMessage(), e);
    }
  }

  void resume() {
    try {
      shell.getOutputStream().close();
    } catch (IOException e) {
      throw new UncheckedIOException("cannot wake a worker: " + e.getMessage(), e);
    }
  }
}
