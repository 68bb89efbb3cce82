package io.gradwire.internal.exchange;

import java.util.List;
import org.jspecify.annotations.Nullable;

/** Measures the links of one view for {@link DenseExchange}. It keeps this member's sample of one large dense round for the OPEN message of the next, and passes all members' samples to the {@link Allotment}. */
final class Surveyor {
  /** An open round that is being measured. */
  private record Watched(Division division, long bytes, Gauge gauge) {}

  private final Links links;
  private final int self;
  private final Allotment allotment;
  private Reading reading = Reading.NOTHING;
  private @Nullable Watched watched;

  /** The shares under which the transport learned its pacing rates, or null after a probe. */
  private @Nullable Shares accustomed;

  private boolean fillsLinks;

  Surveyor(Links links, int self, int members) {
    this.links = links;
    this.self = self;
    allotment = new Allotment(members);
    accustomed = allotment.shares();
  }

  /** Partitions the round that is about to open. The round is measured if it is large and its call lets every member contribute. */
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

  /** Whether this member should accumulate results before it sends any. Otherwise a fast owner sends results only as fast as addends trickle in. TCP then never learns the rate of the slow links that the results go to, and floods them after every pause. */
  boolean fillsLinks() {
    return fillsLinks;
  }

  /** Returns the sample to append to this member's OPEN message, or null. */
  @Nullable Reading reading() {
    return watched != null && links.areMeasured() ? reading : null;
  }

  /** Called when every member has opened the round, with the samples that they sent. */
  void agreed(List<Offer> offers, List<Reading> readings) {
    if (watched != null) {
      allotment.opened(watched.division, watched.bytes, readings);
      watched.gauge.start(offers);
    }
  }

  /** Called when a probe moves to its next turn, which the pacing rates of the previous turn would throttle. */
  void turnBegins() {
    links.forgetRates();
  }

  /** Counts a chunk of an owner's probe turn. */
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
