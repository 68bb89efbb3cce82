package io.gradwire.experiments.bench.wan;

import java.util.List;

/** Runs a sweep's cell in worker processes, all of which have exited when the call returns. */
public interface SweepCellLauncher {
  /** A cell's workers failed or timed out. The sweep continues with the next cell. */
  final class CellFailedException extends Exception {
    public CellFailedException(String cause) {
      super(cause);
    }
  }

  /** Returns the lines that the workers printed on standard output. */
  List<String> run(SweepCell cell) throws CellFailedException, InterruptedException;
}
