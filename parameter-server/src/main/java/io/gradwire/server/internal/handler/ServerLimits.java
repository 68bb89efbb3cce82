package io.gradwire.server.internal.handler;

import io.gradwire.server.internal.config.ServerTensorDescriptor;
import io.gradwire.server.internal.state.ClientTable;

/**
 * The limits and the timeout that a {@link ServerStateMachine} enforces.
 *
 * @param bytes the memory for all tensors, as counted by {@link
 *     ServerTensorDescriptor#memoryFootprint}
 * @param clients the connected clients, each counted once for each tensor that it has open
 * @param rows see {@link ClientTable#MAX_ROWS}
 */
public record ServerLimits(int tensors, long bytes, int clients, int rows, long peerTimeoutNs) {
  private static final long GRACE_NS = 2_000_000_000L;

  /**
   * How long a member whose connection broke has to reconnect. This is short, because the member
   * may be dead and the others are waiting.
   */
  long graceNs() {
    return Math.min(GRACE_NS, peerTimeoutNs / 2);
  }
}
