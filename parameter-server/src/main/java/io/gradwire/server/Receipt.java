package io.gradwire.server;

import io.gradwire.Round;

/**
 * What happened to one push. Immutable. Do not implement this interface; later versions add
 * methods.
 *
 * <p>Under {@code sync} it tells of the whole round, alike on every worker. Otherwise the push was
 * an update by itself, and only its own worker is listed.
 */
public interface Receipt extends Round {
  /**
   * The tensor's version on its first server: that of the values pulled, or else the newest. Each
   * round or update adds one.
   */
  long version();

  /**
   * How many of the others' updates this worker had not pulled when its own was applied; 0 under
   * {@code sync}.
   */
  long staleness();

  /** By how many pushes this worker then led the slowest; 0 under {@code sync}. */
  int lead();

  /** What the servers sent in reply, headers included. */
  long bytesReceived();
}
