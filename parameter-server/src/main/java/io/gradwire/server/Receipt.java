package io.gradwire.server;

import io.gradwire.Round;

/**
 * The result of one push. Immutable. Do not implement this interface; later versions add methods.
 *
 * <p>Under {@code sync} a receipt describes the whole round, and every worker gets the same
 * description. Under {@code ssp} and {@code async} each push is a separate update, and the receipt
 * lists only the worker that pushed.
 */
public interface Receipt extends Round {
  /**
   * The tensor's version on the first server: the version of the pulled values if the call pulled,
   * and otherwise the newest. Each round or update increments the version.
   */
  long version();

  /**
   * How many updates by other workers this worker had not pulled when its own was applied. Always 0
   * under {@code sync}.
   */
  long staleness();

  /**
   * How many pushes this worker was ahead of the slowest after this push. Always 0 under {@code
   * sync}.
   */
  int lead();

  /** The bytes that the servers sent in reply, headers included. */
  long bytesReceived();
}
