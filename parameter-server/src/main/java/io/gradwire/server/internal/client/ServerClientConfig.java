package io.gradwire.server.internal.client;

import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.WorkerSettings;
import java.util.List;

/**
 * A client's rank, servers, timeouts and kernels.
 *
 * @param joinTimeoutNs how long a call waits for an unreachable server or for the initial workers
 */
public record ServerClientConfig(
    List<HostPort> servers,
    int rank,
    long peerTimeoutNs,
    long joinTimeoutNs,
    long callTimeoutNs,
    KernelChoice kernels) {
  public static ServerClientConfig of(WorkerSettings settings, int rank) {
    return new ServerClientConfig(
        settings.serverSettings().addresses(),
        rank,
        settings.transport().peerTimeout().toNanos(),
        settings.joinTimeout().toNanos(),
        settings.callTimeout().toNanos(),
        settings.kernels());
  }
}
