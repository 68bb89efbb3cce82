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

/** Checks how simulated workers wait for each other: the bound on their leads, barriers, that no member is dropped without cause, and that the job never stalls for too long. */
final class Marshal {
  private final Scenario scenario;
  private final Timeline timeline;
  private final List<Place> places = new ArrayList<>();

  /** For each barrier note, all notes of the same barrier. */
  private final Map<String, Set<String>> meetings = new HashMap<>();

  private final List<Round> rounds = new ArrayList<>();

  /** The time span of one push, from its call to its receipt. */
  private record Round(long fromNs, long toNs, boolean hasErrand) {}

  /** The last time at which the job made progress, or until which a fault excuses a stall. */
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

  /** Allows the job to stall for this long, because of a fault. */
  void excuseFor(long delayNs) {
    movedNs = Math.max(movedNs, timeline.nowNs() + delayNs);
  }

  /** Called while every running worker is in a call. They may wait for a dead worker for up to the peer timeout. */
  void allWait(List<Worker> workers) {
    if (scenario.insists()
        && workers.stream().allMatch(worker -> worker.place.sinceNs == Long.MAX_VALUE)) {
      // There may be too few workers to start.
      moved();
    }
    long stillNs = timeline.nowNs() - movedNs;
    Violation.unless(
        stillNs <= Scenario.PEER_TIMEOUT_NS + 3 * Service.TICK_NS + 12 * scenario.latencyNs(),
        () -> workers + " have received nothing for " + stillNs / Timeline.MS + " ms");
  }

  /** Called when, without any fault, a joiner waited for a snapshot until all members had left. That is a violation if rounds completed meanwhile and no member was asked. */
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

    /** When the worker became a member, or {@code Long.MAX_VALUE} if it is not one. */
    private long sinceNs = Long.MAX_VALUE;

    /** The notes of the worker's last barrier, or empty for the start of the job. Workers with equal sets count their pushes from the same point. */
    private @Nullable Set<String> cohort;

    private int pushes;
    private long version = Want.NONE;
    private @Nullable String note;
    private long meetingNs;
    private long pushNs;

    private Place(int rank) {
      this.rank = rank;
    }

    /** Records that a fault may legitimately get the worker dropped, now or later. */
    void shake() {
      shaken = true;
    }

    boolean isSteady() {
      return !shaken;
    }

    /** Whether the worker has been in a round, and in every round since. */
    boolean isVeteran() {
      return !shaken && version != Want.NONE;
    }

    /** {@code isInitialMember} says that the worker is among those that start the job. */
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
                    + " was dropped after version "
                    + version
                    + " although no fault explains it");
        Violation.unless(
            cohort == null || !receipt.joined().contains(rank),
            () -> "rank " + rank + " started the job, and is listed as a joiner");
        version = receipt.version();
        return;
      }
      // The worker's next push may be applied at once, so it must be within the bound.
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

    /** Records that the worker reaches a barrier, and returns its unique note. */
    byte[] meeting() {
      meetingNs = timeline.nowNs();
      note = rank + "@" + meetingNs;
      return note.getBytes(UTF_8);
    }

    void met(Pushed receipt) {
      Set<String> notes = new TreeSet<>();
      receipt.notes().values().forEach(bytes -> notes.add(new String(bytes, UTF_8)));
      // A worker that was dropped before it got the barrier's answer may be too late to get the
      // notes.
      Violation.unless(
          notes.contains(note) || (shaken && notes.isEmpty()),
          () -> "rank " + rank + " brought " + note + " to a barrier of " + notes);
      for (String each : notes) {
        Set<String> known = meetings.computeIfAbsent(each, unused -> notes);
        Violation.unless(
            known.equals(notes), () -> each + " was at the barriers " + known + " and " + notes);
      }
      for (Place other : places) {
        Violation.unless(
            notes.isEmpty()
                || other.shaken
                || other.sinceNs >= meetingNs
                || receipt.notes().containsKey(other.rank),
            () -> "the barrier of " + notes + " did not wait for rank " + other.rank);
      }
      note = null;
      cohort = notes;
      pushes = 0;
    }
  }
}
