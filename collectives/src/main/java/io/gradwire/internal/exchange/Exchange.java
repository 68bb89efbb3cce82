package io.gradwire.internal.exchange;

import io.gradwire.compress.Frame;
import io.gradwire.internal.wire.MalformedException;
import java.util.List;

/** An algorithm that moves the data of one round, driven by {@link Rounds}. It may send at once, but writes to the caller's memory only after {@link #agreed}. Invalid input from a peer throws a {@link MalformedException}. */
public abstract sealed class Exchange permits DenseExchange, FrameExchange, RoutedExchange {
  /** Called just before this member opens the round. */
  void begin(Surveyor surveyor) {}

  /** Called when a member, this one included, has opened the round with the same call. */
  abstract void opened(int member, Offer offer);

  /** Called when every member has opened the round with the same call. */
  abstract void agreed(List<Offer> offers);

  /** Handles data from a member that has opened the round. Takes ownership of the message, unless it throws. */
  abstract void receive(int member, Chunk chunk);

  /** Does a small amount of the work that is possible now, and returns whether there was any. */
  abstract boolean step(Sender sender);

  /** Whether more bytes are expected from a peer that has opened the round. */
  abstract boolean awaits(int peer);

  /** Whether more bytes must be sent to a peer. */
  abstract boolean owes(int peer);

  abstract Result.Form form();

  /** Returns the parts of the round's {@link Result}, once the exchange is done. */
  abstract List<Frame> parts();

  /** Whether nothing is left to compute, assuming that no bytes are awaited or owed. */
  abstract boolean isSettled();

  /** Frees the received messages that it still holds. */
  abstract void discard();
}
