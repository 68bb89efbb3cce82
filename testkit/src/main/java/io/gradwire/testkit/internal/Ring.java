package io.gradwire.testkit.internal;

import io.gradwire.compress.Tensor;
import io.gradwire.internal.call.Caller;
import io.gradwire.internal.call.Shipment;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.protocol.Participant;
import io.gradwire.internal.protocol.Task;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** After a round, each of its members sends a note to the next, and waits for the one before. */
final class Ring implements Task<Boolean> {
  private final Participant participant;
  private final List<Shipment> shipments;
  private final float[] got = new float[2];
  private final float[] expected;

  Ring(Participant participant, Caller caller, Result result) {
    this.participant = participant;
    List<Integer> ranks = result.ranks();
    int place = ranks.indexOf(caller.rank());
    int before = ranks.get((place + ranks.size() - 1) % ranks.size());
    expected = new float[] {(float) result.number(), before};
    Tensor note = Tensor.wrap(new float[] {(float) result.number(), caller.rank()});
    // No honest wait may depend on this deadline.
    Duration never = Duration.ofDays(1);
    shipments =
        List.of(
            new Shipment(caller, note, ranks.get((place + 1) % ranks.size()), true, never),
            new Shipment(caller, Tensor.wrap(got), before, false, never));
    shipments.forEach(participant::start);
  }

  /** Gives whether the note came. It need not if a member is lost. */
  @Override
  public @Nullable Boolean poll() {
    if (!shipments.stream().allMatch(shipment -> shipment.outcome().isDone())) {
      return null;
    }
    boolean came = !shipments.get(1).outcome().isCompletedExceptionally();
    Violation.unless(
        !came || Arrays.equals(got, expected),
        () ->
            "rank "
                + participant.rank()
                + " got the note "
                + Arrays.toString(got)
                + " for "
                + Arrays.toString(expected));
    return came;
  }

  @Override
  public String heading() {
    return "passing notes: ";
  }
}
