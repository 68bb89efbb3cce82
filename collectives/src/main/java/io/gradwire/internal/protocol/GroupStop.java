package io.gradwire.internal.protocol;

import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** The task with which a joiner fails the running group with a mismatch. It sends an abort to its donor, whose failure reaches the other members, and waits until the donor has gone. If the joiner left at once, the donor might learn that from the coordinator first, and drop the abort. */
final class GroupStop implements Task<Boolean> {
  private final Supplier<@Nullable Arrival> arrivals;
  private final String reason;
  private @Nullable Peer host;

  GroupStop(Supplier<@Nullable Arrival> arrivals, String reason) {
    this.arrivals = arrivals;
    this.reason = reason;
  }

  @Override
  public @Nullable Boolean poll() {
    Arrival arrival = arrivals.get();
    if (host == null && arrival != null) {
      host = arrival.host;
      host.send(new Signal.Abort(0, true, reason));
    }
    boolean gone = arrival == null || arrival.host != host || arrival.host.loss() != null;
    return gone ? true : null;
  }

  @Override
  public String heading() {
    return "cannot stop the group: ";
  }
}
