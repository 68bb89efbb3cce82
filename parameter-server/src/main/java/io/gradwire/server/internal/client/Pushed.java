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
 * The outcome of a push, or of a round that a joiner replays.
 *
 * @param dropped null unless the client was no member; then perhaps the reason, and nothing else
 *     here has a meaning
 * @param notes by rank, from the first server's verdict
 * @param updates the first server's count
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
  /**
   * Who took part. A worker that died on the way may have reached only some servers, and counts.
   */
  public record Roll(
      List<Integer> contributors,
      List<Integer> joined,
      Map<Integer, Reason> leftOut,
      double totalWeight) {
    public static Roll of(List<Verdict> verdicts) {
      List<Integer> contributors = List.of();
      // Only the first server can tell a founder from a joiner.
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

    /** Of a push that is an update by itself. */
    public static Roll alone(int rank, Offer.Status status, double weight) {
      return of(
          List.of(
              new Verdict(
                  List.of(new Verdict.Seat(rank, status, false, new byte[0])),
                  status == Offer.Status.CONTRIBUTES ? weight : 0)));
    }
  }

  /** What a push took. */
  public record Costs(
      long bytesSent,
      long bytesReceived,
      long frameBytes,
      long encodeNs,
      long wireNs,
      long decodeNs) {
    public static final Costs NONE = new Costs(0, 0, 0, 0, 0, 0);
  }

  /** One that has not been to a server. */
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
