package io.gradwire.cli;

/** Assigns workers to sites. Consecutive ranks share a site, and the sites' sizes differ by at most one. */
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
