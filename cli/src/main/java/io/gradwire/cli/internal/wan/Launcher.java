package io.gradwire.cli.internal.wan;

import java.util.List;

/** Runs a sweep's cell in worker processes, all of which have exited when the call returns. */
public interface Launcher {
  /** A cell's workers failed or timed out. The sweep continues with the next cell. */
  final class Failure extends Exception {
    public Failure(String cause) {
      super(cause);
    }
  }

  /** Returns the lines that the workers printed on standard output. */
  List<String> run(Cell cell) throws Failure, InterruptedException;
}
