package io.gradwire.cli;

/**
 * Workers divided among sites, so that consecutive ranks share one and sizes differ by one at most.
 */
record Sites(int count, int workers) {
  Sites {
    Checks.within("--sites", count, 1, workers);
  }

  int indexOf(int rank) {
    return rank * count / workers;
  }

  String nameOf(int rank) {
    return "site" + indexOf(rank);
  }
}
