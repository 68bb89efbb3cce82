package io.gradwire.internal.exchange;

import io.gradwire.compress.Frame;
import io.gradwire.internal.wire.MalformedMessageException;
import java.util.List;

/**
 * An algorithm that moves the data of one round, driven by {@link RoundRunner}. It may send at
 * once, but writes to the caller's memory only after {@link #onAllOpened}. Invalid input from a
 * peer throws a {@link MalformedMessageException}.
 */
public abstract sealed class RoundExchange
    permits DenseExchange, AllGatherExchange, RoutedChunkExchange {
  final RoundResult.Format resultFormat;

  RoundExchange(RoundResult.Format resultFormat) {
    this.resultFormat = resultFormat;
  }

  /** Called just before this member opens the round. */
  void begin(BandwidthProber prober) {}

  /** Called when a member, this one included, has opened the round with the same call. */
  abstract void onMemberOpened(int member, RoundContributionMetadata contribution);

  /** Called when every member has opened the round with the same call. */
  void onAllOpened(List<RoundContributionMetadata> contributions) {}

  /**
   * Handles data from a member that has opened the round. Takes ownership of the message, unless it
   * throws.
   */
  abstract void receive(int member, DataMessage message);

  /** Does a small amount of the work that is possible now, and returns whether there was any. */
  abstract boolean step(RoundSender sender);

  /** Whether more bytes are expected from a peer that has opened the round. */
  abstract boolean awaitsDataFrom(int peer);

  /** Whether more bytes must be sent to a peer. */
  abstract boolean owesDataTo(int peer);

  /** Returns the parts of the round's {@link RoundResult}, once the exchange is done. */
  abstract List<Frame> resultParts();

  /** Whether nothing is left to compute, assuming that no bytes are awaited or owed. */
  abstract boolean isLocalWorkDone();

  /** Frees the received messages that it still holds. */
  void discard() {}
}
