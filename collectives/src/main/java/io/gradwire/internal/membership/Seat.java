package io.gradwire.internal.membership;

import org.jspecify.annotations.Nullable;

/** What the coordinator knows of one incarnation. */
final class Seat {
  /** Its part in the group. */
  enum Role {
    /** Waits for the group to form. */
    APPLICANT,
    /** Says that it is in a group of which the coordinator has no record. */
    WITNESS,
    /** Is catching up with a running group. */
    GUEST,
    /** Has caught up, and will be in the next view. */
    ENTRANT,
    MEMBER,
    /** Has left, and is handing over its residuals. */
    LEAVER,
    /** Has left or been replaced, but is in the view until there is a new one. */
    RETIRED
  }

  final Applicant applicant;
  Role role;
  Coordinator.@Nullable Client client;

  /** When it was last heard from, or hung up. */
  long heardNs;

  /** Its peer timeout, which is 0 until it has said. */
  long timeoutNs;

  Control.Progress progress = Control.Progress.NONE;
  Control.@Nullable Links links;

  /** Since when its report has listed the members that it now lists as gone. */
  long goneReportedNs;

  /** How many members have been evicted on its word alone, though they could be heard. */
  int accusations;

  @Nullable Roster recalled;

  /** Whether its key has been removed. */
  boolean barred;

  /** The first view that held it, as far as this coordinator knows. */
  int firstView;

  Seat(Applicant applicant, Role role, long nowNs) {
    this.applicant = applicant;
    this.role = role;
    heardNs = nowNs;
  }

  int rank() {
    return applicant.rank();
  }

  void reported(Control.Links news, long nowNs) {
    if (links == null || links.view() != news.view() || !links.gone().equals(news.gone())) {
      goneReportedNs = nowNs;
    }
    links = news;
  }

  /**
   * Whether it is cut off from the coordinator, as far as can be told. Workers speak four times a
   * timeout.
   */
  boolean isQuiet(long nowNs) {
    return client == null || nowNs - heardNs > timeoutNs / 2;
  }

  boolean isAbsentFor(long timeNs, long nowNs) {
    return client == null && nowNs - heardNs >= timeNs;
  }

  void tell(Control message) {
    if (client != null) {
      client.tell(message);
    }
  }

  /** Gives its connection a last answer. */
  void dismiss(Control.Verdict verdict, String reason) {
    if (client != null) {
      client.dismiss(verdict, reason);
      client = null;
    }
  }

  Control.Row row(long nowNs) {
    String state =
        switch (role) {
          case APPLICANT, WITNESS -> "waiting";
          case GUEST, ENTRANT -> "joining";
          case LEAVER -> "leaving";
          case RETIRED -> "left";
          case MEMBER -> isQuiet(nowNs) ? "silent" : "member";
        };
    return new Control.Row(applicant, state, progress);
  }
}
