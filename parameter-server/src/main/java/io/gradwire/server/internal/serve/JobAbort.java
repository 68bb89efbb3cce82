package io.gradwire.server.internal.serve;

import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Request;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

/**
 * Carries out a {@link Request.Abort}. It is decided at the job's next training push, since until
 * then the first workers may still be restoring the very checkpoint that the joiner has.
 */
final class JobAbort {
  private final Request.Abort request;
  private final Set<Long> clients;
  private boolean decided;

  /** A client that comes later than these is of the job's restart, and is spared. */
  JobAbort(Request.Abort request, Collection<Long> clients) {
    this.request = request;
    this.clients = new HashSet<>(clients);
  }

  /** Refuses the clients as they ask. Returns whether none is left to refuse. */
  boolean refuse(List<Visit> waiting, long updates) {
    if (!decided && waiting.stream().anyMatch(JobAbort::isTraining)) {
      decided = true;
      if (updates >= request.updates()) {
        return true;
      }
    }
    for (Visit visit : waiting) {
      if (decided && clients.remove(visit.id)) {
        visit.refuse(Reply.Status.MISMATCH, "has stopped the job, since " + request.reason());
      }
    }
    return clients.isEmpty();
  }

  private static boolean isTraining(Visit visit) {
    return visit.waiting() instanceof Request.Push push && !push.claim().amongFounders();
  }
}
