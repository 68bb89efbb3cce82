package io.gradwire.server.internal.client;

import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Settings;
import java.util.List;

/**
 * A client's rank, servers, timeouts and kernels.
 * @param absenceNs how long a call waits for an unreachable server or for the initial workers
 */
public record Post(
    List<Endpoint> servers,
    int rank,
    long peerTimeoutNs,
    long absenceNs,
    long callTimeoutNs,
    KernelChoice kernels) {
  public static Post of(Settings settings, int rank) {
    return new Post(
        settings.servers().addresses(),
        rank,
        settings.transport().peerTimeout().toNanos(),
        settings.joinTimeout().toNanos(),
        settings.callTimeout().toNanos(),
        settings.kernels());
  }
}
