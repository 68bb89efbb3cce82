package io.gradwire.internal.election;

import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.Coordinator.Client;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.CoordinatorMessage.Decision;
import io.gradwire.internal.membership.CoordinatorMessage.Join;
import io.gradwire.internal.membership.ElectionResult;
import io.gradwire.internal.membership.ViewStore;
import java.util.ArrayDeque;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Queue;
import java.util.function.Function;

/**
 * A {@link Coordinator} that stores its views in the replicated journal, for as long as this node
 * leads. Storing takes a round trip, so each message to a worker waits until all that was stored
 * before it has been committed. No worker then hears of a view that a later coordinator lacks.
 */
final class ElectedCoordinator implements ViewStore {
  private record Output(long afterOperations, Runnable action) {}

  final Coordinator coordinator;
  final VoterSelection voterSelection;
  final int term;

  private final JournalReplica replica;
  private final Map<Client, HeldClient> clients = new LinkedHashMap<>();
  private final Queue<byte[]> unproposed = new ArrayDeque<>();
  private final Queue<Output> outputs = new ArrayDeque<>();
  private Optional<Entry> stored;
  private ElectionResult result = ElectionResult.NONE;
  private long written;
  private long committed;
  private boolean failed;

  /** Every operation in the replica's log must have been committed. */
  @SuppressWarnings("NullAway") // The factory only reads the store.
  ElectedCoordinator(
      NodeContext context, JournalReplica replica, Function<ViewStore, Coordinator> factory) {
    this.replica = replica;
    term = replica.term();
    stored = replica.journal.read();
    voterSelection = new VoterSelection(context, replica);
    coordinator = factory.apply(this);
    coordinator.setTrust(context.environment().trust());
  }

  @Override
  public Optional<Entry> read() {
    return stored;
  }

  @Override
  public void write(Entry entry) {
    List<byte[]> changes = ViewJournal.changes(stored, entry);
    stored = Optional.of(entry);
    unproposed.addAll(changes);
    written += changes.size();
  }

  /** Whether this node has lost the lead, or does not know what became of a view. */
  boolean hasFailed() {
    return failed || !replica.leads() || replica.term() != term;
  }

  /** Whether every view has been committed and announced. */
  boolean isIdle() {
    return committed == written && outputs.isEmpty();
  }

  /** Proposes what has been written. */
  void propose() {
    while (!unproposed.isEmpty()
        && !hasFailed()
        && written - unproposed.size() - committed < JournalReplica.MAX_PENDING_OPERATIONS) {
      replica.append(unproposed.remove(), this::onOutcome);
      replica.advance();
    }
  }

  private void onOutcome(boolean isCommitted) {
    failed |= !isCommitted;
    committed += failed ? 0 : 1;
  }

  /** Sends the messages that no longer wait. Each worker learns of the voters before any view. */
  void release(ElectionResult current) {
    if (!current.equals(result)) {
      result = current;
      clients.keySet().forEach(client -> client.send(new CoordinatorMessage.Elected(current)));
    }
    // Invariant: a view is announced only once most voters have it.
    while (!outputs.isEmpty() && outputs.element().afterOperations <= committed) {
      outputs.remove().action.run();
    }
  }

  void onJoin(Client client, Join join) {
    HeldClient held = new HeldClient(client);
    clients.put(client, held);
    if (result.exists()) {
      client.send(new CoordinatorMessage.Elected(result));
    }
    coordinator.onJoin(held, join);
  }

  void onMessage(Client client, CoordinatorMessage message) {
    HeldClient held = clients.get(client);
    if (held != null) {
      coordinator.onMessage(held, message);
    }
  }

  void onDisconnect(Client client) {
    HeldClient held = clients.remove(client);
    if (held != null) {
      coordinator.onDisconnect(held);
    }
  }

  /** Makes the workers look for the next coordinator. */
  void stop() {
    clients.keySet().forEach(Client::abort);
  }

  /** A worker's connection, whose messages wait for the journal. */
  private final class HeldClient implements Client {
    private final Client client;

    HeldClient(Client client) {
      this.client = client;
    }

    @Override
    public void send(CoordinatorMessage message) {
      outputs.add(new Output(written, () -> client.send(message)));
    }

    @Override
    public void reject(Decision decision, String reason) {
      outputs.add(new Output(written, () -> client.reject(decision, reason)));
    }

    @Override
    public void abort() {
      client.abort();
    }
  }
}
