package io.gradwire.internal.exchange;

import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * One member's part in measuring the links of a view. It carries this member's reading from one
 * large dense round to the next, and everyone's to the {@link Allotment}.
 */
final class Surveyor {
  /** An open round that is being measured. */
  private record Watched(Division division, long bytes, Gauge gauge) {}

  private final Links links;
  private final int self;
  private final Allotment allotment;
  private Reading reading = Reading.NOTHING;
  private @Nullable Watched watched;

  /** The shares that the transport has learned its rates under; none after a survey. */
  private @Nullable Shares accustomed;

  private boolean fillsLinks;

  Surveyor(Links links, int self, int members) {
    this.links = links;
    this.self = self;
    allotment = new Allotment(members);
    accustomed = allotment.shares();
  }

  /**
   * Divides the round that is about to open, and measures it if it is large and {@code even}, which
   * says that its call lets every member contribute.
   */
  Division divide(long length, int width, boolean even) {
    long bytes = length * width;
    fillsLinks = false;
    if (!allotment.covers(bytes)) {
      return Division.by(allotment.equalShares());
    }
    Division division = even ? allotment.divide(length, width) : Division.by(allotment.shares());
    if (even) {
      watched = new Watched(division, bytes, new Gauge(links, self, division));
    }
    if (division.isSurvey() || !division.shares().equals(accustomed)) {
      fillsLinks = !division.isSurvey() && division.shares().favours(self);
      accustomed = division.isSurvey() ? null : division.shares();
      links.forgetRates();
    }
    return division;
  }

  /**
   * Whether this member should let its results pile up before it sends any. A fast owner's results
   * otherwise leave as its terms trickle in, so TCP never finds the rate of the slow links that
   * they go to, and floods those after every pause.
   */
  boolean fillsLinks() {
    return fillsLinks;
  }

  /** What this member's opening is to end with. */
  @Nullable Reading reading() {
    return watched != null && links.areMeasured() ? reading : null;
  }

  /** Every member has opened the round, and these are the readings that came. */
  void agreed(List<Offer> offers, List<Reading> readings) {
    if (watched != null) {
      allotment.opened(watched.division, watched.bytes, readings);
      watched.gauge.start(offers);
    }
  }

  /** A later turn of a survey begins, which the rates of the one before would hold back. */
  void turnBegins() {
    links.forgetRates();
  }

  /** Counts a chunk of an owner's turn. */
  void arrived(int owner, int bytes) {
    if (watched != null) {
      watched.gauge.arrived(owner, bytes);
    }
  }

  void finished() {
    if (watched != null) {
      reading = watched.gauge.read();
      watched = null;
    }
  }
}
