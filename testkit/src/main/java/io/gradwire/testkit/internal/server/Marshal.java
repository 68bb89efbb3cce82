package io.gradwire.testkit.internal.server;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.server.internal.client.Pushed;
import io.gradwire.server.internal.serve.Service;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Want;
import io.gradwire.testkit.internal.world.Timeline;
import io.gradwire.testkit.internal.world.Violation;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import org.jspecify.annotations.Nullable;

/**
 * Checks who waits for whom: leads, meetings, places in the rounds, and how long a job stands
 * still.
 */
final class Marshal {
  private final Scenario scenario;
  private final Timeline timeline;
  private final List<Place> places = new ArrayList<>();

  /** For each note, all that were at its meeting. */
  private final Map<String, Set<String>> meetings = new HashMap<>();

  private final List<Round> rounds = new ArrayList<>();

  /** A push under sync, from its call to its receipt. */
  private record Round(long fromNs, long toNs, boolean hasErrand) {}

  /** When the job last moved, or had a reason not to. */
  private long movedNs;

  Marshal(Scenario scenario, Timeline timeline) {
    this.scenario = scenario;
    this.timeline = timeline;
  }

  Place place(int rank) {
    Place place = new Place(rank);
    places.add(place);
    return place;
  }

  void moved() {
    excuseFor(0);
  }

  /** A fault keeps the job from moving, for so long at most. */
  void excuseFor(long delayNs) {
    movedNs = Math.max(movedNs, timeline.nowNs() + delayNs);
  }

  /**
   * Every worker that runs is in a call. They may be waiting for a dead one, for the peer timeout.
   */
  void allWait(List<Worker> workers) {
    if (scenario.insists()
        && workers.stream().allMatch(worker -> worker.place.sinceNs == Long.MAX_VALUE)) {
      // They may be too few to start.
      moved();
    }
    long stillNs = timeline.nowNs() - movedNs;
    Violation.unless(
        stillNs <= Scenario.PEER_TIMEOUT_NS + 3 * Service.TICK_NS + 12 * scenario.latencyNs(),
        () -> workers + " have heard nothing for " + stillNs / Timeline.MS + " ms");
  }

  /** With no fault about, a joiner has waited for a snapshot until the members were gone. */
  void waitedInVain(Worker joiner, long sinceNs) {
    long marginNs = 8 * scenario.latencyNs() + 2 * Service.TICK_NS;
    List<Round> meanwhile = rounds.stream().filter(round -> round.toNs >= sinceNs).toList();
    Violation.unless(
        meanwhile.stream().anyMatch(Round::hasErrand)
            || meanwhile.stream()
                .noneMatch(
                    round ->
                        round.fromNs > sinceNs + marginNs
                            && round.toNs < timeline.nowNs() - marginNs),
        () -> "rounds went by, and no member was asked for a snapshot for " + joiner);
  }

  void shakeAll() {
    places.forEach(Place::shake);
  }

  /** One worker's membership, as far as it can be known from outside the servers. */
  final class Place {
    private final int rank;
    private boolean shaken;

    /** Since when it has been a member. */
    private long sinceNs = Long.MAX_VALUE;

    /** The start or the meeting from which it counts its pushes, as do others. */
    private @Nullable Set<String> cohort;

    private int pushes;
    private long version = Want.NONE;
    private @Nullable String note;
    private long meetingNs;
    private long pushNs;

    private Place(int rank) {
      this.rank = rank;
    }

    /** Something has happened that may rightly cost it its place, now or later. */
    void shake() {
      shaken = true;
    }

    boolean isSteady() {
      return !shaken;
    }

    /** Whether it has been in a round, and in every one since. */
    boolean isVeteran() {
      return !shaken && version != Want.NONE;
    }

    /** {@code first} says that it is among those who start the job. */
    void joined(boolean first) {
      sinceNs = Math.min(sinceNs, timeline.nowNs());
      cohort = first ? Set.of() : cohort;
    }

    void leave() {
      sinceNs = Long.MAX_VALUE;
      cohort = null;
      version = Want.NONE;
    }

    void pushing() {
      pushes++;
      pushNs = timeline.nowNs();
    }

    void pushed(Pushed receipt) {
      joined(false);
      rounds.add(new Round(pushNs, timeline.nowNs(), receipt.errand() != Reply.Errand.NONE));
      int most = scenario.consistency().lead();
      Violation.unless(
          receipt.lead() <= most,
          () -> "rank " + rank + " has a receipt with a lead of " + receipt.lead());
      if (shaken) {
        return;
      }
      if (scenario.consistency().isSync()) {
        Violation.unless(
            receipt.dropped() == null && (version == Want.NONE || receipt.version() == version + 1),
            () ->
                "rank "
                    + rank
                    + " lost its place after version "
                    + version
                    + " for no good reason");
        Violation.unless(
            cohort == null || !receipt.joined().contains(rank),
            () -> "rank " + rank + " started the job, and is listed as a joiner");
        version = receipt.version();
        return;
      }
      // Its next push may be applied at once, and must be within the bound.
      for (Place other : places) {
        Violation.unless(
            other.shaken
                || other.note != null
                || cohort == null
                || !cohort.equals(other.cohort)
                || pushes - other.pushes < most,
            () ->
                String.format(
                    Locale.ROOT,
                    "rank %d may lead rank %d by %d",
                    rank,
                    other.rank,
                    pushes + 1 - other.pushes));
      }
    }

    /** Returns the note that it brings. */
    byte[] meeting() {
      meetingNs = timeline.nowNs();
      note = rank + "@" + meetingNs;
      return note.getBytes(UTF_8);
    }

    void met(Pushed receipt) {
      Set<String> notes = new TreeSet<>();
      receipt.notes().values().forEach(bytes -> notes.add(new String(bytes, UTF_8)));
      // A worker that was dropped before it heard of its meeting may come too late for the notes.
      Violation.unless(
          notes.contains(note) || (shaken && notes.isEmpty()),
          () -> "rank " + rank + " brought " + note + " to a meeting of " + notes);
      for (String each : notes) {
        Set<String> known = meetings.computeIfAbsent(each, unused -> notes);
        Violation.unless(
            known.equals(notes), () -> each + " was at the meetings " + known + " and " + notes);
      }
      for (Place other : places) {
        Violation.unless(
            notes.isEmpty()
                || other.shaken
                || other.sinceNs >= meetingNs
                || receipt.notes().containsKey(other.rank),
            () -> "the meeting of " + notes + " did not wait for rank " + other.rank);
      }
      note = null;
      cohort = notes;
      pushes = 0;
    }
  }
}
