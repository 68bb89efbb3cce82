package io.gradwire.server.internal.client;

import io.gradwire.internal.exchange.Offer;
import io.gradwire.server.Receipt;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Verdict;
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
 * @param dropped null if the client was a member. Otherwise the reason why it was dropped, which may be empty, and the other fields have no meaning.
 * @param notes the pushes' notes by rank, from the first server's round summary
 * @param updates the first server's update count
 */
public record Pushed(
    @Nullable String dropped,
    long version,
    long updates,
    Roll roll,
    Map<Integer, byte[]> notes,
    long staleness,
    int lead,
    Reply.Errand errand,
    Costs costs)
    implements Receipt {
  /** Who took part in a round, merged over all servers. A worker that died during its push may have reached only some servers, and counts as a contributor. */
  public record Roll(
      List<Integer> contributors,
      List<Integer> joined,
      Map<Integer, Reason> leftOut,
      double totalWeight) {
    public static Roll of(List<Verdict> verdicts) {
      List<Integer> contributors = List.of();
      // Only the first server can distinguish an initial member from a joiner.
      List<Integer> joined =
          verdicts.stream()
              .limit(1)
              .flatMap(verdict -> verdict.seats().stream())
              .filter(Verdict.Seat::joined)
              .map(Verdict.Seat::rank)
              .distinct()
              .toList();
      Map<Integer, Reason> leftOut = new TreeMap<>();
      double total = 0;
      for (Verdict verdict : verdicts) {
        List<Integer> here =
            verdict.seats().stream()
                .filter(seat -> seat.status() == Offer.Status.CONTRIBUTES)
                .map(Verdict.Seat::rank)
                .toList();
        contributors =
            contributors.isEmpty() || here.equals(contributors)
                ? here
                : Stream.concat(contributors.stream(), here.stream()).distinct().sorted().toList();
        total = Math.max(total, verdict.totalWeight());
        for (Verdict.Seat seat : verdict.seats()) {
          switch (seat.status()) {
            case CONTRIBUTES -> {}
            case NO_WEIGHT -> leftOut.putIfAbsent(seat.rank(), Reason.NO_WEIGHT);
            case NOT_FINITE -> leftOut.put(seat.rank(), Reason.NOT_FINITE);
            case STALE -> leftOut.put(seat.rank(), Reason.STALE);
          }
        }
      }
      contributors.forEach(leftOut::remove);
      return new Roll(contributors, joined, Collections.unmodifiableMap(leftOut), total);
    }

    /** Describes a push that was applied as a separate update, outside any round. */
    public static Roll alone(int rank, Offer.Status status, double weight) {
      return of(
          List.of(
              new Verdict(
                  List.of(new Verdict.Seat(rank, status, false, new byte[0])),
                  status == Offer.Status.CONTRIBUTES ? weight : 0)));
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
  public static Pushed of(
      @Nullable String dropped, long version, Roll roll, Map<Integer, byte[]> notes) {
    return new Pushed(dropped, version, 0, roll, notes, 0, 0, Reply.Errand.NONE, Costs.NONE);
  }

  static Map<Integer, byte[]> notesIn(Optional<Verdict> verdict) {
    Map<Integer, byte[]> notes = new TreeMap<>();
    verdict.ifPresent(
        found -> found.seats().forEach(seat -> notes.putIfAbsent(seat.rank(), seat.note())));
    return notes;
  }

  @Override
  public long number() {
    return Math.max(0, version - 1);
  }

  @Override
  public List<Integer> contributors() {
    return roll.contributors;
  }

  @Override
  public List<Integer> joined() {
    return roll.joined;
  }

  @Override
  public Map<Integer, Reason> leftOut() {
    return roll.leftOut;
  }

  @Override
  public double totalWeight() {
    return roll.totalWeight;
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
