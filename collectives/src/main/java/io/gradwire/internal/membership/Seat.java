package io.gradwire.internal.membership;

import org.jspecify.annotations.Nullable;

/** The coordinator's record of one incarnation of a worker. */
final class Seat {
  /** The worker's state in the group. */
  enum Role {
    /** Waits for the group to form. */
    APPLICANT,
    /** Claims to be in a group of which the coordinator has no record. */
    WITNESS,
    /** Is catching up with a running group. */
    GUEST,
    /** Has caught up, and will be in the next view. */
    ENTRANT,
    MEMBER,
    /** Has left, and is handing over its residuals. */
    LEAVER,
    /** Has left or been replaced, but stays in the view until a new one is issued. */
    RETIRED
  }

  final Applicant applicant;
  Role role;
  Coordinator.@Nullable Client client;

  /** When the worker last sent a message or disconnected. */
  long heardNs;

  /** The worker's peer timeout, or 0 until it has connected. */
  long timeoutNs;

  Control.Progress progress = Control.Progress.NONE;
  Control.@Nullable Links links;

  /** When the list of gone members in the worker's link report last changed. */
  long goneReportedNs;

  /** How many members that were not silent have been evicted on this worker's report alone. */
  int accusations;

  @Nullable Roster recalled;

  /** Whether the worker's key has been revoked. */
  boolean barred;

  /** The first view that included the worker, as far as this coordinator knows. */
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

  /** Whether the worker seems to be cut off from the coordinator. Workers send at least four heartbeats in a timeout. */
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

  /** Sends a final reply, and closes the worker's connection. */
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
