package io.gradwire.server.internal.client;

import io.gradwire.server.Receipt;
import io.gradwire.server.internal.wire.ServerReply.SnapshotRequest;
import io.gradwire.server.internal.wire.ServerRoundParticipants;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The result of a push, or of a round that a joiner replays.
 *
 * @param dropReason null if the client was a member. Otherwise the reason why it was dropped, which
 *     may be empty, and the other fields have no meaning.
 * @param notes the pushes' notes by rank, from the first server's round summary
 * @param updates the first server's update count
 */
public record PushOutcome(
    @Nullable String dropReason,
    long version,
    long updates,
    Participation participation,
    Map<Integer, byte[]> notes,
    long staleness,
    int lead,
    SnapshotRequest snapshotRequest,
    long bytesSent,
    long bytesReceived,
    long frameBytes,
    Duration encodeTime,
    Duration wireTime,
    Duration decodeTime)
    implements Receipt {
  /**
   * Who took part in a round, merged over all servers. A worker that died during its push may have
   * reached only some servers, and counts as a contributor.
   */
  public record Participation(
      List<Integer> contributors,
      List<Integer> joined,
      Map<Integer, Reason> leftOut,
      double totalWeight) {
    static Participation of(Collection<ServerRoundParticipants> summaries) {
      List<Integer> contributors = List.of();
      Map<Integer, Reason> leftOut = new TreeMap<>();
      double total = 0;
      for (ServerRoundParticipants summary : summaries) {
        List<Integer> here = new ArrayList<>();
        for (ServerRoundParticipants.Participant participant : summary.participants()) {
          switch (participant.status()) {
            case CONTRIBUTES -> here.add(participant.rank());
            case NO_WEIGHT -> leftOut.putIfAbsent(participant.rank(), Reason.NO_WEIGHT);
            case NOT_FINITE -> leftOut.put(participant.rank(), Reason.NOT_FINITE);
            case STALE -> leftOut.put(participant.rank(), Reason.STALE);
          }
        }
        contributors =
            contributors.isEmpty() || here.equals(contributors)
                ? List.copyOf(here)
                : Stream.concat(contributors.stream(), here.stream()).distinct().sorted().toList();
        total = Math.max(total, summary.totalWeight());
      }
      contributors.forEach(leftOut::remove);
      // Only the first server can distinguish an initial member from a joiner.
      List<Integer> joined =
          summaries.stream()
              .limit(1)
              .flatMap(summary -> summary.participants().stream())
              .filter(ServerRoundParticipants.Participant::joined)
              .map(ServerRoundParticipants.Participant::rank)
              .distinct()
              .toList();
      return new Participation(contributors, joined, Collections.unmodifiableMap(leftOut), total);
    }
  }

  /** Describes a dropped push or a replayed round. The summaries are by server. */
  static PushOutcome withoutCosts(
      @Nullable String dropReason,
      long version,
      SortedMap<Integer, ServerRoundParticipants> summaries) {
    return new PushOutcome(
        dropReason,
        version,
        0,
        Participation.of(summaries.values()),
        notesIn(summaries.get(0)),
        0,
        0,
        SnapshotRequest.NONE,
        0,
        0,
        0,
        Duration.ZERO,
        Duration.ZERO,
        Duration.ZERO);
  }

  static Map<Integer, byte[]> notesIn(@Nullable ServerRoundParticipants summary) {
    Map<Integer, byte[]> notes = new TreeMap<>();
    if (summary != null) {
      summary.participants().forEach(each -> notes.putIfAbsent(each.rank(), each.note()));
    }
    return notes;
  }

  @Override
  public long number() {
    return Math.max(0, version - 1);
  }

  @Override
  public List<Integer> contributors() {
    return participation.contributors;
  }

  @Override
  public List<Integer> joined() {
    return participation.joined;
  }

  @Override
  public Map<Integer, Reason> leftOut() {
    return participation.leftOut;
  }

  @Override
  public double totalWeight() {
    return participation.totalWeight;
  }
}
