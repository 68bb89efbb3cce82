package io.gradwire.internal.exchange;

import io.gradwire.compress.Frame;
import io.gradwire.internal.wire.MalformedException;
import java.util.List;

/**
 * Moves the data of one round. It may send at once, but changes its caller's memory only after
 * {@link #agreed}. Anything wrong with a peer's input is a {@link MalformedException}.
 */
public abstract sealed class Exchange permits DenseExchange, FrameExchange, RoutedExchange {
  /** The round is about to open. */
  void begin(Surveyor surveyor) {}

  /** A member, this one included, has opened the round with the same call. */
  abstract void opened(int member, Offer offer);

  /** Every member has. */
  abstract void agreed(List<Offer> offers);

  /** Takes over a chunk from a member that has opened, unless it throws. */
  abstract void receive(int member, Chunk chunk);

  /** Does a little of what can be done now, and returns whether there was anything. */
  abstract boolean step(Sender sender);

  /** Whether bytes are still to come from a peer that has opened. */
  abstract boolean awaits(int peer);

  /** Whether bytes are still to go to a peer. */
  abstract boolean owes(int peer);

  abstract Result.Form form();

  /** The parts of the round's {@link Result}, once it is settled. */
  abstract List<Frame> parts();

  /** Whether all is done, given that no bytes are awaited or owed. */
  abstract boolean isSettled();

  /** Frees the chunks that it holds. */
  abstract void discard();
}
