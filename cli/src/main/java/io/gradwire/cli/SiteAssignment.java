package io.gradwire.cli;

/**
 * Assigns workers to sites. Consecutive ranks share a site, and the sites' sizes differ by at most
 * one.
 */
record SiteAssignment(int count, int workers) {
  SiteAssignment {
    FlagChecks.requireInRange("--sites", count, 1, workers);
  }

  int indexOf(int rank) {
    return rank * count / workers;
  }

  String nameOf(int rank) {
    return "site" + indexOf(rank);
  }
}
