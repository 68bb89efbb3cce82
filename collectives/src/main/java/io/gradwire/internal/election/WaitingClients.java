package io.gradwire.internal.election;

import io.gradwire.internal.membership.Coordinator.Client;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.CoordinatorMessage.Join;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.function.BiPredicate;

/**
 * The workers that have asked a node to join during an election. Holding them saves each a new
 * connection if that node wins.
 */
final class WaitingClients {
  /** A worker's request, and its latest message of each kind since. */
  record Request(Join join, long sinceNs, Map<Class<?>, CoordinatorMessage> messages) {}

  private final Map<Client, Request> requests = new LinkedHashMap<>();

  void add(Client client, Join join, long nowNs) {
    requests.put(client, new Request(join, nowNs, new LinkedHashMap<>()));
  }

  void onMessage(Client client, CoordinatorMessage message) {
    Request request = requests.get(client);
    if (request != null) {
      request.messages.put(message.getClass(), message);
    }
  }

  void remove(Client client) {
    requests.remove(client);
  }

  /** Offers each request, and forgets those that are answered. */
  void answer(BiPredicate<Client, Request> answered) {
    requests.entrySet().removeIf(entry -> answered.test(entry.getKey(), entry.getValue()));
  }
}
