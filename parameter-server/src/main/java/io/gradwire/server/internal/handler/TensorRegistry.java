package io.gradwire.server.internal.handler;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.server.internal.config.ServerTensorDescriptor;
import io.gradwire.server.internal.state.ServerShardIdentity;
import io.gradwire.server.internal.state.ServerShardState;
import io.gradwire.server.internal.store.ServerShardJournal;
import io.gradwire.server.internal.store.ServerStorage;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.ServerReply.Answer;
import io.gradwire.server.internal.wire.ServerReply.SnapshotRequest;
import io.gradwire.server.internal.wire.ServerReply.Status;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Holds a server's tensors by name, and opens, creates and deletes them within the server's limits.
 * {@link ServerStateMachine} sends it the requests of clients that have not opened a tensor yet.
 */
final class TensorRegistry {
  private static final Logger LOG = LoggerFactory.getLogger(TensorRegistry.class);
  private static final String KEEP_STATE_ADVICE =
      "give each server a folder for its state, and start it on that one";

  private final @Nullable ServerStorage storage;
  private final ProtocolEnvironment environment;
  private final ServerLimits limits;
  private final KernelChoice kernels;
  private final Map<String, ServerShardHandler> shards = new LinkedHashMap<>();

  /** The tensors being created, each by the one client that was asked for its initial values. */
  private final Map<ClientConnection, ServerShardIdentity> creations = new HashMap<>();

  private final Set<ClientConnection> waiting = new LinkedHashSet<>();

  TensorRegistry(
      @Nullable ServerStorage storage,
      ProtocolEnvironment environment,
      ServerLimits limits,
      KernelChoice kernels) {
    this.storage = storage;
    this.environment = environment;
    this.limits = limits;
    this.kernels = kernels;
    try {
      if (storage != null) {
        storage.journals().forEach(this::recover);
      }
    } catch (RuntimeException | Error e) {
      close();
      throw e;
    }
  }

  private void recover(ServerShardJournal journal) {
    ServerShardState state =
        ServerShardState.recover(journal, kernels, limits.rows(), this::admitRecovered);
    shards.put(state.identity().name(), new ServerShardHandler(state, environment, limits));
    LOG.info("Recovered \"{}\" at version {}", state.identity().name(), state.values().version());
  }

  private void admitRecovered(ServerShardIdentity identity) {
    String violation = limitViolation(identity);
    if (violation != null) {
      throw new IllegalStateException(
          "cannot recover the saved state, since the server " + violation);
    }
  }

  private static long footprint(ServerShardIdentity identity) {
    return identity.descriptor().memoryFootprint(identity.range());
  }

  /** Returns the reason why one more tensor does not fit within the limits, or null if it does. */
  private @Nullable String limitViolation(ServerShardIdentity identity) {
    if (shards.size() + creations.size() >= limits.tensors()) {
      return String.format(
          Locale.ROOT,
          "holds %d tensors, which is its limit; delete some, or raise its --max-tensors",
          limits.tensors());
    }
    long freeBytes =
        limits.bytes()
            - shards().stream().mapToLong(shard -> footprint(shard.identity)).sum()
            - creations.values().stream().mapToLong(TensorRegistry::footprint).sum();
    return footprint(identity) <= freeBytes
        ? null
        : String.format(
            Locale.ROOT,
            "needs %d bytes of memory for its range of \"%s\", and has %d of its limit of %d left;"
                + " use more servers, or raise its heap and --max-bytes",
            footprint(identity),
            identity.name(),
            freeBytes,
            limits.bytes());
  }

  Collection<ServerShardHandler> shards() {
    return shards.values();
  }

  long maxBodyBytes(ClientConnection client, ClientRequest request) {
    ServerShardIdentity creation = creations.get(client);
    if (creation != null && request instanceof ClientRequest.Assign) {
      return creation.assignedBytes();
    } else if (client.open == null && request instanceof ClientRequest.Open) {
      return ServerTensorDescriptor.MAX_BYTES;
    } else if (client.open == null && request instanceof ClientRequest.Delete) {
      return 0;
    }
    throw new MalformedMessageException(
        "sent a request that is not allowed before a tensor is open");
  }

  void onRequest(ClientConnection client, ClientRequest request) {
    if (request instanceof ClientRequest.Open open) {
      client.open = open;
    }
    waiting.add(client);
  }

  /** Whether a client with no open tensor has sent no request for the peer timeout. */
  boolean isStalled(ClientConnection client) {
    return client.shard == null && client.isIdle() && client.ageNs() > limits.peerTimeoutNs();
  }

  void onDisconnected(ClientConnection client) {
    creations.remove(client);
  }

  void advance() {
    // Create and delete first, so that the open requests that wait for a tensor need only one pass.
    for (ClientConnection client : List.copyOf(waiting)) {
      if (client.pendingRequest() instanceof ClientRequest.Assign assign) {
        create(client, assign);
      } else if (client.pendingRequest() instanceof ClientRequest.Delete delete) {
        client.answer(new Answer(Status.OK, 0, 0, false, delete(delete), 0, SnapshotRequest.NONE));
      }
    }
    for (ClientConnection client : List.copyOf(waiting)) {
      if (client.pendingRequest() instanceof ClientRequest.Open open) {
        try {
          open(client, open);
        } catch (IllegalArgumentException | MalformedMessageException e) {
          refuseDescriptor(client, e);
        }
      }
    }
    waiting.removeIf(client -> client.pendingRequest() == null);
  }

  private static void refuseDescriptor(ClientConnection client, RuntimeException e) {
    client.refuse(Status.MISMATCH, "cannot take this tensor: " + e.getMessage());
  }

  private void open(ClientConnection client, ClientRequest.Open open) {
    ServerShardHandler shard = shards.get(open.name());
    boolean creates = open.creates() && client.body().size() > 0;
    if (shard != null) {
      openExisting(client, open, shard);
    } else if (!creates && open.tensorId() == 0) {
      client.refuse(Status.NOT_FOUND, "has no such tensor; init it first");
    } else if (client.ageNs() < open.deferNs()
        || creations.values().stream().anyMatch(each -> each.name().equals(open.name()))) {
      client.sendNotice("waits for another client's initial values");
    } else if (creates) {
      requestInitialValues(client, open);
    } else {
      client.refuse(
          Status.STATE_LOST,
          "no longer has the tensor: it was deleted, or the server was restarted without its state;"
              + " "
              + KEEP_STATE_ADVICE);
    }
  }

  private void requestInitialValues(ClientConnection client, ClientRequest.Open open) {
    ServerTensorDescriptor descriptor = ServerTensorDescriptor.decode(client.body().toByteArray());
    long tensorId = open.tensorId() == 0 ? environment.newIncarnation() | 1 : open.tensorId();
    ServerShardIdentity identity =
        new ServerShardIdentity(open.name(), open.index(), open.count(), tensorId, descriptor);
    String violation = limitViolation(identity);
    if (violation == null) {
      creations.put(client, identity);
      client.answer(Answer.of(Status.NEEDS_VALUES));
    } else {
      client.refuse(Status.LIMIT_REACHED, violation);
    }
  }

  private void create(ClientConnection client, ClientRequest.Assign assign) {
    ServerShardIdentity identity = requireNonNull(creations.remove(client));
    if (!client.checkValuesSize(identity.range())) {
      return;
    }
    ServerShardJournal journal = storage == null ? null : storage.create(identity.name());
    ServerShardHandler shard;
    try {
      ServerShardState state = new ServerShardState(identity, journal, kernels, limits.rows());
      shard = new ServerShardHandler(state, environment, limits);
    } catch (IllegalArgumentException e) {
      refuseDescriptor(client, e);
      return;
    }
    shards.put(identity.name(), shard);
    shard.state.assign(client.body(), assign.updates(), true);
    LOG.info(
        "Holding {} elements of \"{}\" under {} and {}",
        identity.range().length(),
        identity.name(),
        identity.descriptor().consistency(),
        identity.descriptor().rule());
    shard.attachClient(client, false);
  }

  private void openExisting(
      ClientConnection client, ClientRequest.Open open, ServerShardHandler shard) {
    ServerShardIdentity identity = shard.identity;
    long version = shard.state.values().version();
    if (open.index() != identity.index() || open.count() != identity.count()) {
      client.refuse(
          Status.MISMATCH,
          "is server %d of %d for this tensor, but this worker lists it as %d of %d; give every"
              + " worker the same servers in the same order",
          identity.index(),
          identity.count(),
          open.index(),
          open.count());
    } else if (isRankTaken(client, shard)) {
      client.refuse(
          Status.MISMATCH,
          "has a worker with another key as rank %d; give each worker its own RANK",
          open.rank());
    } else if (open.tensorId() != 0 && open.tensorId() != identity.tensorId()) {
      client.refuse(
          Status.STATE_LOST,
          "has another tensor of this name than the client or its first server knows; delete the"
              + " tensor everywhere, or "
              + KEEP_STATE_ADVICE);
    } else if (open.seenVersion() > version) {
      String regression = "has gone back from version " + open.seenVersion() + " to " + version;
      client.refuse(Status.STATE_LOST, regression + "; " + KEEP_STATE_ADVICE);
    } else if (shard.state.clientTable().mayHaveEvicted(client.id, open.versionBeforePush())) {
      client.refuse(
          Status.STATE_LOST,
          "cannot tell whether it applied this client's last push, since %d other clients have"
              + " since disconnected without closing",
          limits.rows());
    } else if (client.body().size() == 0) {
      shard.attachClient(client, open.tensorId() == 0);
    } else {
      ServerTensorDescriptor requested = ServerTensorDescriptor.decode(client.body().toByteArray());
      Optional<String> difference = identity.descriptor().differenceFrom(requested);
      if (difference.isPresent()) {
        client.refuse(
            Status.MISMATCH,
            difference.get()
                + "; configure every worker alike, and start a new job on empty servers");
      } else {
        shard.attachClient(client, false);
      }
    }
  }

  /**
   * Whether a client with another key already uses this rank. This is checked only for a replica's
   * tensor, the only kind with extra settings. Other clients need no ranks, and may share one.
   */
  private static boolean isRankTaken(ClientConnection client, ServerShardHandler shard) {
    return !shard.identity.descriptor().extraSettings().isEmpty()
        && shard.clients().stream()
            .anyMatch(other -> other.rank() == client.rank() && !other.key().equals(client.key()));
  }

  /** Deletes the named tensor if its ID matches. Returns the ID that the name had, or 0. */
  private long delete(ClientRequest.Delete request) {
    ServerShardHandler shard = shards.get(request.name());
    if (shard != null && shard.identity.tensorId() == request.tensorId()) {
      shards.remove(request.name());
      for (ClientConnection client : shard.clients()) {
        client.shard = null;
        client.refuse(Status.STATE_LOST, "has deleted the tensor at a client's request");
      }
      shard.close();
      shard.state.delete();
    }
    return shard == null ? 0 : shard.identity.tensorId();
  }

  boolean contains(ServerShardHandler shard) {
    return shard.equals(shards.get(shard.identity.name()));
  }

  void close() {
    shards.values().forEach(ServerShardHandler::close);
    shards.clear();
  }
}
