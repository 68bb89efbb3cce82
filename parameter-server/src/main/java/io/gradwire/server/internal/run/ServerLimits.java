package io.gradwire.server.internal.run;

import io.gradwire.server.ParameterServer;

/** The limits that a user can set on a server. See {@link ParameterServer.Builder}. */
public record ServerLimits(int tensors, long bytes, int clients, long bufferBytes) {
  /**
   * Half of the heap for tensors and an eighth for incoming frames, which leaves the rest as
   * headroom for the garbage collector.
   */
  public static ServerLimits defaults() {
    long heap = Runtime.getRuntime().maxMemory();
    return new ServerLimits(1024, heap / 2, 4096, Math.min(heap / 8, 1L << 30));
  }
}
