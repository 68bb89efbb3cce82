package io.gradwire.server.internal.handler;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.server.internal.config.ShardRange;
import io.gradwire.server.internal.config.TensorDescriptor;
import io.gradwire.server.internal.state.ShardState;
import io.gradwire.server.internal.store.ServerStorage;
import io.gradwire.server.internal.store.ShardJournal;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.ServerReply;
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
 * {@link ServerProtocol} sends it the requests of clients that have not opened a tensor yet.
 */
final class TensorRegistry {
  private static final Logger LOG = LoggerFactory.getLogger(TensorRegistry.class);
  private static final String KEEP_STATE_ADVICE =
      "give each server a folder for its state, and start it on that one";

  private static final String AWAITING_VALUES_NOTICE = "waits for another client's initial values";

  private final ServerStorage storage;
  private final ProtocolEnvironment environment;
  private final ServerLimits limits;
  private final KernelChoice kernels;
  private final Map<String, TensorShard> shards = new LinkedHashMap<>();

  /**
   * For each tensor that is being created, the one client that was asked for the initial values.
   */
  private final Map<String, PendingCreation> pendingCreations = new HashMap<>();

  private final Set<ClientConnection> waiting = new LinkedHashSet<>();
  private long reservedBytes;

  private record PendingCreation(ClientConnection supplier, ShardState.Identity identity) {}

  TensorRegistry(
      ServerStorage storage,
      ProtocolEnvironment environment,
      ServerLimits limits,
      KernelChoice kernels) {
    this.storage = storage;
    this.environment = environment;
    this.limits = limits;
    this.kernels = kernels;
    try {
      for (ShardJournal journal : storage.journals()) {
        ShardState shardState =
            ShardState.recover(journal, kernels, limits.rows(), this::reserveRecovered);
        String name = shardState.identity().name();
        shards.put(name, new TensorShard(shardState, environment, limits));
        LOG.info("Recovered \"{}\" at version {}", name, shardState.values().version());
      }
    } catch (RuntimeException | Error e) {
      close();
      throw e;
    }
  }

  private static long footprint(ShardState.Identity identity) {
    return identity.descriptor().memoryFootprint(identity.range());
  }

  private void reserveRecovered(ShardState.Identity identity) {
    String limitViolation = limitViolation(identity);
    if (!limitViolation.isEmpty()) {
      throw new IllegalStateException(
          "cannot recover the saved state, since the server " + limitViolation);
    }
    reservedBytes += footprint(identity);
  }

  /**
   * Returns the reason why the tensor does not fit within the limits, or an empty string if it
   * fits.
   */
  private String limitViolation(ShardState.Identity identity) {
    if (shards.size() + pendingCreations.size() >= limits.tensors()) {
      return String.format(
          Locale.ROOT,
          "holds %d tensors, which is its limit; delete some, or raise its --max-tensors",
          limits.tensors());
    }
    long needed = footprint(identity);
    return needed <= limits.bytes() - reservedBytes
        ? ""
        : String.format(
            Locale.ROOT,
            "needs %d bytes of memory for its range of \"%s\", and has %d of its limit of %d left;"
                + " use more servers, or raise its heap and --max-bytes",
            needed,
            identity.name(),
            limits.bytes() - reservedBytes,
            limits.bytes());
  }

  Collection<TensorShard> shards() {
    return shards.values();
  }

  private @Nullable PendingCreation pendingCreationOf(ClientConnection client) {
    PendingCreation creation =
        client.open == null ? null : pendingCreations.get(client.open.name());
    return creation != null && creation.supplier.equals(client) ? creation : null;
  }

  long maxBodyBytes(ClientConnection client, ClientRequest request) {
    PendingCreation creation = pendingCreationOf(client);
    if (creation != null && request instanceof ClientRequest.Assign) {
      return creation.identity.descriptor().isAveragingOnly()
          ? 0
          : creation.identity.range().bytes();
    } else if (client.open == null
        && (request instanceof ClientRequest.Open || request instanceof ClientRequest.Delete)) {
      return request instanceof ClientRequest.Open ? TensorDescriptor.MAX_BYTES : 0;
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
    PendingCreation creation = pendingCreationOf(client);
    if (creation != null) {
      pendingCreations.remove(creation.identity.name());
      reservedBytes -= footprint(creation.identity);
    }
  }

  void advance() {
    // Create and delete first, so that the open requests that wait for a tensor need only one pass.
    for (ClientConnection client : List.copyOf(waiting)) {
      if (client.pendingRequest() instanceof ClientRequest.Assign assign) {
        create(client, assign);
      } else if (client.pendingRequest() instanceof ClientRequest.Delete delete) {
        long tensorId = delete(delete);
        client.answer(
            new ServerReply.Answer(
                ServerReply.Status.OK, 0, 0, false, tensorId, 0, ServerReply.SnapshotRequest.NONE));
      }
    }
    for (ClientConnection client : List.copyOf(waiting)) {
      if (client.pendingRequest() instanceof ClientRequest.Open open) {
        open(client, open);
      }
    }
    waiting.removeIf(client -> client.pendingRequest() == null);
  }

  private void open(ClientConnection client, ClientRequest.Open open) {
    TensorShard shard = shards.get(open.name());
    if (shard != null) {
      openExisting(client, open, shard);
    } else if (!open.creates() || client.body().size() == 0) {
      if (open.tensorId() == 0) {
        client.refuse(ServerReply.Status.NOT_FOUND, "has no such tensor; init it first");
      } else if (mayBeCreatedSoon(client, open)) {
        client.sendNotice(AWAITING_VALUES_NOTICE);
      } else {
        client.refuse(
            ServerReply.Status.STATE_LOST,
            "no longer has the tensor: it was deleted, or the server was restarted without its"
                + " state; "
                + KEEP_STATE_ADVICE);
      }
    } else if (mayBeCreatedSoon(client, open)) {
      client.sendNotice(AWAITING_VALUES_NOTICE);
    } else {
      decodeDescriptor(client)
          .ifPresent(
              descriptor ->
                  requestInitialValues(
                      client,
                      new ShardState.Identity(
                          open.name(),
                          open.index(),
                          open.count(),
                          open.tensorId() == 0 ? environment.newIncarnation() | 1 : open.tensorId(),
                          descriptor)));
    }
  }

  /** Whether another client may be about to create the tensor. */
  private boolean mayBeCreatedSoon(ClientConnection client, ClientRequest.Open open) {
    return pendingCreations.containsKey(open.name()) || client.ageNs() < open.deferNs();
  }

  private static Optional<TensorDescriptor> decodeDescriptor(ClientConnection client) {
    try {
      return Optional.of(TensorDescriptor.decode(client.body().toByteArray()));
    } catch (IllegalArgumentException | MalformedMessageException e) {
      client.refuse(ServerReply.Status.MISMATCH, "cannot take this tensor: " + e.getMessage());
      return Optional.empty();
    }
  }

  private void requestInitialValues(ClientConnection client, ShardState.Identity identity) {
    String limitViolation = limitViolation(identity);
    if (limitViolation.isEmpty()) {
      pendingCreations.put(identity.name(), new PendingCreation(client, identity));
      reservedBytes += footprint(identity);
      client.answer(ServerReply.Answer.of(ServerReply.Status.NEEDS_VALUES));
    } else {
      client.refuse(ServerReply.Status.LIMIT_REACHED, limitViolation);
    }
  }

  /**
   * Checks that a request's body is empty or has the size of the range in fp32. Otherwise refuses
   * the client and returns false.
   */
  static boolean checkValuesSize(ClientConnection client, ShardRange range) {
    boolean fits = client.body().size() == 0 || client.body().size() == range.bytes();
    if (!fits) {
      client.refuse(
          ServerReply.Status.PROTOCOL_ERROR,
          "got " + client.body().size() + " bytes for a range of " + range.bytes());
    }
    return fits;
  }

  private void create(ClientConnection client, ClientRequest.Assign assign) {
    ShardState.Identity identity = requireNonNull(pendingCreationOf(client)).identity;
    if (!checkValuesSize(client, identity.range())) {
      return;
    }
    ShardState shardState;
    try {
      shardState =
          new ShardState(identity, storage.create(identity.name()), kernels, limits.rows());
    } catch (IllegalArgumentException e) {
      client.refuse(ServerReply.Status.MISMATCH, "cannot take this tensor: " + e.getMessage());
      return;
    }
    shardState.assign(client.body(), assign.updates(), true);
    pendingCreations.remove(identity.name());
    TensorShard shard = new TensorShard(shardState, environment, limits);
    shards.put(identity.name(), shard);
    LOG.info(
        "Holding {} elements of \"{}\" under {} and {}",
        identity.range().length(),
        identity.name(),
        identity.descriptor().consistency(),
        identity.descriptor().rule());
    shard.attachClient(client, false);
  }

  private void openExisting(ClientConnection client, ClientRequest.Open open, TensorShard shard) {
    ShardState shardState = shard.shardState();
    ShardState.Identity identity = shardState.identity();
    if (open.index() != identity.index() || open.count() != identity.count()) {
      client.refuse(
          ServerReply.Status.MISMATCH,
          String.format(
              Locale.ROOT,
              "is server %d of %d for this tensor, but this worker lists it as %d of %d; give every"
                  + " worker the same servers in the same order",
              identity.index(),
              identity.count(),
              open.index(),
              open.count()));
    } else if (isRankTaken(client, shard)) {
      client.refuse(
          ServerReply.Status.MISMATCH,
          String.format(
              Locale.ROOT,
              "has a worker with another key as rank %d; give each worker its own RANK",
              open.rank()));
    } else if (open.tensorId() != 0 && open.tensorId() != identity.tensorId()) {
      client.refuse(
          ServerReply.Status.STATE_LOST,
          "has another tensor of this name than the client or its first server knows; delete the"
              + " tensor everywhere, or "
              + KEEP_STATE_ADVICE);
    } else if (open.seenVersion() > shardState.values().version()) {
      client.refuse(
          ServerReply.Status.STATE_LOST,
          String.format(
              Locale.ROOT,
              "has gone back from version %d to %d; %s",
              open.seenVersion(),
              shardState.values().version(),
              KEEP_STATE_ADVICE));
    } else if (shardState.clientTable().mayHaveEvicted(client.id, open.versionBeforePush())) {
      client.refuse(
          ServerReply.Status.STATE_LOST,
          String.format(
              Locale.ROOT,
              "cannot tell whether it applied this client's last push, since %d other clients have"
                  + " since disconnected without closing",
              limits.rows()));
    } else if (client.body().size() == 0) {
      shard.attachClient(client, open.tensorId() == 0);
    } else {
      decodeDescriptor(client)
          .ifPresent(
              clientDescriptor ->
                  identity
                      .descriptor()
                      .differenceFrom(clientDescriptor)
                      .ifPresentOrElse(
                          difference ->
                              client.refuse(
                                  ServerReply.Status.MISMATCH,
                                  difference
                                      + "; configure every worker alike, and start a new job on"
                                      + " empty servers"),
                          () -> shard.attachClient(client, false)));
    }
  }

  /**
   * Whether a client with another key already uses this rank. This is checked only for a replica's
   * tensor, the only kind with extra settings. Other clients need no ranks, and may share one.
   */
  private static boolean isRankTaken(ClientConnection client, TensorShard shard) {
    return !shard.shardState().identity().descriptor().extraSettings().isEmpty()
        && shard.clients().stream()
            .anyMatch(other -> other.rank() == client.rank() && !other.key().equals(client.key()));
  }

  /**
   * Deletes the named tensor if its ID matches. Returns the ID of the tensor that had the name, or
   * 0.
   */
  private long delete(ClientRequest.Delete request) {
    TensorShard shard = shards.get(request.name());
    if (shard == null) {
      return 0;
    }
    long tensorId = shard.shardState().identity().tensorId();
    if (tensorId == request.tensorId()) {
      shards.remove(request.name());
      for (ClientConnection client : shard.clients()) {
        client.shard = null;
        client.refuse(
            ServerReply.Status.STATE_LOST, "has deleted the tensor at a client's request");
      }
      shard.close();
      shard.shardState().delete();
      reservedBytes -= footprint(shard.shardState().identity());
    }
    return tensorId;
  }

  boolean contains(TensorShard shard) {
    return shard.equals(shards.get(shard.shardState().identity().name()));
  }

  void close() {
    for (TensorShard shard : shards.values()) {
      shard.close();
      shard.shardState().close();
    }
    shards.clear();
  }
}
