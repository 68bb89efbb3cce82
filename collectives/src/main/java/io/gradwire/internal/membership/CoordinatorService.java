package io.gradwire.internal.membership;

import io.gradwire.internal.membership.Coordinator.Client;
import io.gradwire.internal.membership.CoordinatorMessage.Join;

/**
 * What a {@link CoordinatorAcceptor} passes its clients to: the coordinator, or a node that may be
 * it.
 */
public interface CoordinatorService {
  /** Handles a worker's request to join. */
  void onJoin(Client client, Join join);

  void onMessage(Client client, CoordinatorMessage message);

  /** Handles the end of a worker's connection. */
  void onDisconnect(Client client);

  /** Records that a worker was rejected. It may be the one that the world is waiting for. */
  void recordRejection(String reason);

  /** The reply to a status query. */
  CoordinatorMessage answerStatusRequest(String job);
}
