package io.gradwire.cli.launch;

import io.gradwire.cli.common.FlagChecks;

/**
 * Assigns workers to sites. Consecutive ranks share a site, and the sites' sizes differ by at most
 * one.
 */
public record SiteAssignment(int count, int workers) {
  public SiteAssignment {
    FlagChecks.requireInRange("--sites", count, 1, workers);
  }

  int indexOf(int rank) {
    return rank * count / workers;
  }

  public String nameOf(int rank) {
    return "site" + indexOf(rank);
  }
}
