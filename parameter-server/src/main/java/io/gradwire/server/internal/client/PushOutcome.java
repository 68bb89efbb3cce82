package io.gradwire.server.internal.client;

import io.gradwire.internal.exchange.RoundContribution;
import io.gradwire.server.Receipt;
import io.gradwire.server.internal.wire.RoundSummary;
import io.gradwire.server.internal.wire.ServerReply;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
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
    ServerReply.SnapshotRequest snapshotRequest,
    Costs costs)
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
    public static Participation of(List<RoundSummary> summaries) {
      List<Integer> contributors = List.of();
      // Only the first server can distinguish an initial member from a joiner.
      List<Integer> joined =
          summaries.stream()
              .limit(1)
              .flatMap(summary -> summary.participants().stream())
              .filter(RoundSummary.Participant::joined)
              .map(RoundSummary.Participant::rank)
              .distinct()
              .toList();
      Map<Integer, Reason> leftOut = new TreeMap<>();
      double total = 0;
      for (RoundSummary summary : summaries) {
        List<Integer> serverContributors =
            summary.participants().stream()
                .filter(participant -> participant.status() == RoundContribution.Status.CONTRIBUTES)
                .map(RoundSummary.Participant::rank)
                .toList();
        contributors =
            contributors.isEmpty() || serverContributors.equals(contributors)
                ? serverContributors
                : Stream.concat(contributors.stream(), serverContributors.stream())
                    .distinct()
                    .sorted()
                    .toList();
        total = Math.max(total, summary.totalWeight());
        for (RoundSummary.Participant participant : summary.participants()) {
          switch (participant.status()) {
            case CONTRIBUTES -> {}
            case NO_WEIGHT -> leftOut.putIfAbsent(participant.rank(), Reason.NO_WEIGHT);
            case NOT_FINITE -> leftOut.put(participant.rank(), Reason.NOT_FINITE);
            case STALE -> leftOut.put(participant.rank(), Reason.STALE);
          }
        }
      }
      contributors.forEach(leftOut::remove);
      return new Participation(contributors, joined, Collections.unmodifiableMap(leftOut), total);
    }

    /** Describes a push that was applied as a separate update, outside any round. */
    public static Participation ofSinglePush(
        int rank, RoundContribution.Status status, double weight) {
      return of(
          List.of(
              new RoundSummary(
                  List.of(new RoundSummary.Participant(rank, status, false, new byte[0])),
                  status == RoundContribution.Status.CONTRIBUTES ? weight : 0)));
    }
  }

  /** The bytes and time that a push took. */
  public record Costs(
      long bytesSent,
      long bytesReceived,
      long frameBytes,
      long encodeNs,
      long wireNs,
      long decodeNs) {
    public static final Costs NONE = new Costs(0, 0, 0, 0, 0, 0);
  }

  /** Creates an outcome with no costs or staleness, for a dropped push or a replayed round. */
  public static PushOutcome of(
      @Nullable String dropReason,
      long version,
      Participation participation,
      Map<Integer, byte[]> notes) {
    return new PushOutcome(
        dropReason,
        version,
        0,
        participation,
        notes,
        0,
        0,
        ServerReply.SnapshotRequest.NONE,
        Costs.NONE);
  }

  static Map<Integer, byte[]> notesIn(Optional<RoundSummary> summary) {
    Map<Integer, byte[]> notes = new TreeMap<>();
    summary.ifPresent(
        found ->
            found
                .participants()
                .forEach(participant -> notes.putIfAbsent(participant.rank(), participant.note())));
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

  @Override
  public long bytesSent() {
    return costs.bytesSent;
  }

  @Override
  public long bytesReceived() {
    return costs.bytesReceived;
  }

  @Override
  public long frameBytes() {
    return costs.frameBytes;
  }

  @Override
  public Duration encodeTime() {
    return Duration.ofNanos(costs.encodeNs);
  }

  @Override
  public Duration wireTime() {
    return Duration.ofNanos(costs.wireNs);
  }

  @Override
  public Duration decodeTime() {
    return Duration.ofNanos(costs.decodeNs);
  }
}
