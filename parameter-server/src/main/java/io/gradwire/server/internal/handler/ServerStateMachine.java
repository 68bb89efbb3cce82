package io.gradwire.server.internal.handler;

import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.server.internal.store.RequestBodyPool;
import io.gradwire.server.internal.store.ServerStorage;
import io.gradwire.server.internal.wire.ClientHello;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.ServerReply.Status;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Transport;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * The server's side of the protocol, as a state machine that a thread or the simulation drives.
 * Network events only collect requests. {@link #react} then applies them, syncs each tensor's log
 * once for the whole batch, and only then sends the replies.
 *
 * <p>If a method throws, the state in memory may be ahead of the disk, and the server must stop.
 */
public final class ServerStateMachine implements Transport.Acceptor {
  /** How often {@link #tick} should run. */
  public static final long TICK_NS = 50_000_000;

  final ProtocolEnvironment environment;
  final RequestBodyPool bodyPool;
  private final ServerLimits limits;
  private final TensorRegistry registry;
  private final Map<Long, ClientConnection> clients = new LinkedHashMap<>();
  private final Set<ServerShardHandler> shardsToAdvance = new LinkedHashSet<>();
  private final Set<ClientConnection> clientsWithReplies = new LinkedHashSet<>();

  /** Recovers the tensors that the storage holds. A server without storage keeps nothing. */
  public ServerStateMachine(
      ProtocolEnvironment environment,
      ServerLimits limits,
      @Nullable ServerStorage storage,
      RequestBodyPool bodyPool,
      KernelChoice kernels) {
    this.environment = environment;
    this.limits = limits;
    this.bodyPool = bodyPool;
    registry = new TensorRegistry(storage, environment, limits, kernels);
  }

  @Override
  public Connection.Listener accepted(Connection connection, byte[] hello) {
    Optional<Long> id = ClientHello.parseId(hello);
    ClientConnection client = new ClientConnection(id.orElse(0L), connection, this);
    ClientConnection earlier = clients.get(client.id);
    if (id.isEmpty() || (earlier != null && !earlier.key().equals(client.key()))) {
      client.abort();
      return client;
    }
    if (earlier != null) {
      earlier.abort();
    }
    if (clients.size() >= limits.clients()) {
      client.refuse(
          Status.LIMIT_REACHED,
          "has %d clients, which is its limit; close some, or raise its --max-clients",
          limits.clients());
    } else {
      clients.put(client.id, client);
    }
    return client;
  }

  /** Returns the largest body that may follow a header, or throws if the request is not allowed. */
  long maxBodyBytes(ClientConnection client, ClientRequest request) {
    return client.shard == null
        ? registry.maxBodyBytes(client, request)
        : client.shard.maxBodyBytes(request);
  }

  /** Called when a request has fully arrived. */
  void onRequest(ClientConnection client, ClientRequest request) {
    ServerShardHandler shard = client.shard;
    if (shard == null) {
      registry.onRequest(client, request);
    } else {
      scheduleAdvance(shard);
      shard.onRequest(client, request);
    }
  }

  void scheduleAdvance(ServerShardHandler shard) {
    shardsToAdvance.add(shard);
  }

  void onReplyQueued(ClientConnection client) {
    clientsWithReplies.add(client);
  }

  void onDisconnected(ClientConnection client, CloseReason closeReason) {
    clients.remove(client.id, client);
    ServerShardHandler shard = client.shard;
    if (shard == null) {
      registry.onDisconnected(client);
    } else {
      shard.onDisconnected(client, closeReason);
      scheduleAdvance(shard);
    }
  }

  /** Processes the requests that have arrived, and sends replies. */
  public void react() {
    registry.advance();
    Set<ServerShardHandler> advanced = new LinkedHashSet<>();
    while (!shardsToAdvance.isEmpty()) {
      ServerShardHandler shard = shardsToAdvance.iterator().next();
      shardsToAdvance.remove(shard);
      if (registry.contains(shard)) {
        shard.advance();
        advanced.add(shard);
      }
    }
    clientsWithReplies.removeIf(ClientConnection::sendAvailable);
    // Compact after replying, so that the snapshot is written while the workers compute.
    advanced.forEach(shard -> shard.state.compact());
  }

  public void tick() {
    clients.values().stream().filter(registry::isStalled).toList().forEach(ClientConnection::abort);
    registry.shards().stream().filter(ServerShardHandler::tick).forEach(shardsToAdvance::add);
    react();
  }

  /** Aborts every connection as a crash would, so that the clients redial. */
  public void close() {
    List.copyOf(clients.values()).forEach(ClientConnection::abort);
    registry.close();
  }
}
