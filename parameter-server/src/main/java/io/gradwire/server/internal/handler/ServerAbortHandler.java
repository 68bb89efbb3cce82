package io.gradwire.server.internal.handler;

import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.ServerReply.Status;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

/**
 * Carries out a {@link ClientRequest.Abort}. It is decided at the job's next training push, since
 * until then the first workers may still be restoring the very checkpoint that the joiner has.
 */
final class ServerAbortHandler {
  private final ClientRequest.Abort request;
  private final Set<Long> clients;
  private boolean decided;

  /** A client that comes later than these is of the job's restart, and is spared. */
  ServerAbortHandler(ClientRequest.Abort request, Collection<Long> clients) {
    this.request = request;
    this.clients = new HashSet<>(clients);
  }

  /** Refuses the clients as they ask. Returns whether none is left to refuse. */
  boolean refuse(List<ClientConnection> waiting, long updates) {
    if (!decided && waiting.stream().anyMatch(ServerAbortHandler::isTraining)) {
      decided = true;
      if (updates >= request.updates()) {
        return true;
      }
    }
    for (ClientConnection client : waiting) {
      if (decided && clients.remove(client.id)) {
        client.refuse(Status.MISMATCH, "has stopped the job, since " + request.reason());
      }
    }
    return clients.isEmpty();
  }

  private static boolean isTraining(ClientConnection client) {
    return client.pendingRequest() instanceof ClientRequest.Push push
        && !push.metadata().initialMembersOnly();
  }
}
