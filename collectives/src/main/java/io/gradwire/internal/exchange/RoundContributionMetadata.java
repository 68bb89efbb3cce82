package io.gradwire.internal.exchange;

import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.List;

/**
 * Describes what a member contributes to a round, without the data. It is sent in the member's OPEN
 * message.
 *
 * @param weight the number of examples behind the member's tensor
 * @param effectiveWeight the factor of its addend in the weighted sum, which is also added to the
 *     divisor
 * @param frameBytes the size of its frame, in an {@link AllGatherExchange}
 * @param joins whether this is the member's first round after joining a running group
 * @param saved whether the member has written a checkpoint since the last round of this reducer
 * @param samples see {@code TrainedSampleCounter}. It is sent only if it is not 0.
 */
public record RoundContributionMetadata(
    Status status,
    double weight,
    double effectiveWeight,
    long frameBytes,
    boolean joins,
    boolean saved,
    int samples) {
  /** The largest weight, which keeps every sum of weights finite. */
  public static final double MAX_WEIGHT = 1e30;

  /** The member takes part without contributing. */
  public static final RoundContributionMetadata NOTHING =
      new RoundContributionMetadata(Status.NO_WEIGHT, 0, 0, 0);

  /** The member withholds a tensor that it computed before it had caught up with the group. */
  public static final RoundContributionMetadata STALE =
      new RoundContributionMetadata(Status.STALE, 0, 0, 0);

  /** The member withholds a gradient that contains NaN or infinity. */
  public static final RoundContributionMetadata NOT_FINITE =
      new RoundContributionMetadata(Status.NOT_FINITE, 0, 0, 0);

  private static final int JOINS_FLAG = 0x80;
  private static final int SAVED_FLAG = 0x40;
  private static final int SAMPLES_FLAG = 0x20;
  private static final List<Status> STATUSES = List.of(Status.values());

  /** Whether the member contributes, or why not. The ordinal is the code on the wire. */
  public enum Status {
    CONTRIBUTES,
    NO_WEIGHT,
    NOT_FINITE,
    STALE
  }

  public RoundContributionMetadata(
      Status status, double weight, double effectiveWeight, long frameBytes) {
    this(status, weight, effectiveWeight, frameBytes, false, false, 0);
  }

  /** Returns a contribution with a weight of 1. */
  public static RoundContributionMetadata unweighted(long frameBytes) {
    return new RoundContributionMetadata(Status.CONTRIBUTES, 1, 1, frameBytes);
  }

  public RoundContributionMetadata withJoinFlag() {
    return new RoundContributionMetadata(
        status, weight, effectiveWeight, frameBytes, true, saved, samples);
  }

  public RoundContributionMetadata withSavedFlag() {
    return new RoundContributionMetadata(
        status, weight, effectiveWeight, frameBytes, joins, true, samples);
  }

  public RoundContributionMetadata withSamples(int count) {
    return new RoundContributionMetadata(
        status, weight, effectiveWeight, frameBytes, joins, saved, count);
  }

  public boolean contributes() {
    return status == Status.CONTRIBUTES;
  }

  /**
   * Returns the divisor of a round's mean. It includes the effective weight of a rank whose weight
   * has dropped to 0 in the last four rounds, so that the others' residuals are not amplified.
   */
  public static double divisor(List<RoundContributionMetadata> contributions) {
    double total = 0;
    for (RoundContributionMetadata contribution : contributions) {
      total += contribution.effectiveWeight();
    }
    return total;
  }

  /** Returns the coefficients of the contributors' addends in the mean. */
  public static SumCoefficients coefficients(List<RoundContributionMetadata> contributions) {
    return SumCoefficients.mean(
        contributions.stream()
            .filter(RoundContributionMetadata::contributes)
            .mapToDouble(RoundContributionMetadata::effectiveWeight)
            .toArray(),
        divisor(contributions));
  }

  /** Throws unless the weight is a valid number of examples. */
  public static void requireWeight(double weight) {
    if (weight != 0 && !(weight >= 1 / MAX_WEIGHT && weight <= MAX_WEIGHT)) {
      throw new IllegalArgumentException(
          "the weight is " + weight + "; pass the number of examples: 0, or from 1e-30 to 1e30");
    }
  }

  public void write(ByteBuf out) {
    int flags =
        (joins ? JOINS_FLAG : 0) | (saved ? SAVED_FLAG : 0) | (samples != 0 ? SAMPLES_FLAG : 0);
    out.writeByte(STATUSES.indexOf(status) | flags)
        .writeDoubleLE(weight)
        .writeDoubleLE(effectiveWeight)
        .writeLongLE(frameBytes);
    if (samples != 0) {
      out.writeIntLE(samples);
    }
  }

  public static RoundContributionMetadata read(WireReader in) {
    int statusByte = in.readU8();
    int code = statusByte & ~(JOINS_FLAG | SAVED_FLAG | SAMPLES_FLAG);
    double weight = Double.longBitsToDouble(in.readLong());
    double effectiveWeight = Double.longBitsToDouble(in.readLong());
    long frameBytes = in.readLong();
    boolean weightValid =
        code == 0
            ? weight > 0 && weight <= MAX_WEIGHT && effectiveWeight > 0
            : weight == 0 && frameBytes == 0;
    if (code >= STATUSES.size()
        || !weightValid
        || !(effectiveWeight >= 0 && effectiveWeight <= MAX_WEIGHT)
        || frameBytes < 0) {
      throw new MalformedMessageException(
          "opened a round with an invalid status, weight or frame size");
    }
    return new RoundContributionMetadata(
        STATUSES.get(code),
        weight,
        effectiveWeight,
        frameBytes,
        (statusByte & JOINS_FLAG) != 0,
        (statusByte & SAVED_FLAG) != 0,
        (statusByte & SAMPLES_FLAG) != 0 ? in.readInt() : 0);
  }
}
