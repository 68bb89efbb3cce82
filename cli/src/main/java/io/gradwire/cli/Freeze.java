package io.gradwire.cli;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Map;

/**
 * A process held by SIGSTOP, which Java cannot send. The shell that sends it wakes the process when
 * its own input ends, so that none stays stopped if this JVM is killed.
 */
final class Freeze {
  private static final String SCRIPT = "kill -STOP $0; echo; read -r line; kill -CONT $0";

  private final Process shell;

  /** Returns once the signal is sent. */
  Freeze(Process victim, ProcessGroup processes) {
    shell =
        processes.start(
            new ProcessBuilder("sh", "-c", SCRIPT, Long.toString(victim.pid()))
                .redirectError(ProcessBuilder.Redirect.DISCARD),
            Map.of());
    try {
      shell.getInputStream().readNBytes(1);
    } catch (IOException e) {
      throw new UncheckedIOException("cannot freeze a worker: " + e.getMessage(), e);
    }
  }

  void thaw() {
    try {
      shell.getOutputStream().close();
    } catch (IOException e) {
      throw new UncheckedIOException("cannot wake a worker: " + e.getMessage(), e);
    }
  }
}
