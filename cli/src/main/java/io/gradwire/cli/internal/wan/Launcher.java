package io.gradwire.cli.internal.wan;

import java.util.List;

/** Runs a cell in worker processes, none of which outlives the call. */
public interface Launcher {
  /** A cell's workers have failed or run out of time. The sweep goes on. */
  final class Failure extends Exception {
    public Failure(String cause) {
      super(cause);
    }
  }

  /** Returns the lines that the workers printed on standard output. */
  List<String> run(Cell cell) throws Failure, InterruptedException;
}
