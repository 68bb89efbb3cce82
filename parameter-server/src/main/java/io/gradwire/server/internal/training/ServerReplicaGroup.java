package io.gradwire.server.internal.training;

import io.gradwire.GradwireException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.snapshot.SnapshotLoader;
import io.gradwire.internal.snapshot.SnapshotWriter;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.SpooledFrame;
import io.gradwire.server.internal.client.PushArguments;
import io.gradwire.server.internal.client.PushEncoder;
import io.gradwire.server.internal.client.PushOutcome;
import io.gradwire.server.internal.client.ServerTensorOpenArguments;
import io.gradwire.server.internal.client.ServerTensorSession;
import io.gradwire.server.internal.config.ConsistencyMode;
import io.gradwire.server.internal.config.ServerCodecs;
import io.gradwire.server.internal.config.ServerTensorDescriptor;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.server.internal.runtime.DefaultServerClient;
import io.gradwire.server.internal.runtime.RemoteTensor;
import io.gradwire.server.internal.wire.PushMetadata;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.training.internal.checkpoint.RunLineage;
import io.gradwire.training.internal.modelstate.ModelState;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.OptionalLong;
import java.util.SortedMap;
import java.util.TreeSet;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A model's tensor on the parameter servers. It also provides barriers, gathers and broadcasts
 * through the servers, since the workers that train this way have no links to each other.
 */
final class ServerReplicaGroup implements ReplicaGroup {
  private static final Logger LOG = LoggerFactory.getLogger(ServerReplicaGroup.class);

  /** Aborts work that only a member may do, when the servers have dropped this worker. */
  static final class NotAMemberException extends RuntimeException {}

  private final DefaultServerClient client;
  private final RemoteTensor tensor;
  private final String name;
  private final WorkerContext workerContext;
  private final int rank;
  final boolean pushesWeightDeltas;
  private List<Integer> members;
  private long version;
  private boolean initialMembersOnly;

  /**
   * Opens the tensor, and creates it if this worker is the first.
   *
   * @param values the initial weights, or null if the servers only average gradients
   */
  ServerReplicaGroup(
      WorkerContext workerContext,
      ModelState model,
      Compression pushCompression,
      UpdateRuleSpec rule,
      @Nullable Tensor values) {
    WorkerSettings settings = workerContext.settings();
    ConsistencyMode consistency = ConsistencyMode.parse(settings.serverSettings().consistency());
    CallSignature description = model.describe().with(SignatureField.WORLD_SIZE, settings.size());
    ServerTensorDescriptor descriptor =
        new ServerTensorDescriptor(
            model.layout(),
            pushCompression,
            ServerCodecs.defaultPullCodec(pushCompression, consistency),
            consistency,
            rule,
            description.phrases(),
            OptionalLong.of(description.hash()));
    this.workerContext = workerContext;
    rank = workerContext.rank();
    pushesWeightDeltas = !consistency.isSync();
    members = List.of(rank);
    name = workerContext.nextModelName();
    client = DefaultServerClient.of(workerContext);
    try {
      // As in an all-reduce, the initial weights are those of rank 0, unless it is late.
      long deferNs = values == null || rank == 0 ? 0 : settings.transport().peerTimeout().toNanos();
      long updates = values == null ? 0 : model.step() * settings.size();
      tensor =
          client.open(
              name,
              new ServerTensorOpenArguments(
                  descriptor, values, updates, deferNs, settings.size(), settings.minMembers()));
    } catch (RuntimeException | Error e) {
      client.close();
      throw e;
    }
  }

  RemoteTensor tensor() {
    return tensor;
  }

  /** Opens another handle to the same tensor, whose calls do not wait for this handle's. */
  RemoteTensor openSecondHandle() {
    return client.open(name, ServerTensorOpenArguments.EXISTING);
  }

  /** The store for the lineage of the weights that the servers hold. */
  ServerLineageStore lineageStore(RunLineage initial, BooleanSupplier serversAhead) {
    return new ServerLineageStore(client, name, this, initial, serversAhead);
  }

  /**
   * Waits for the workers that start the job. Returns true if this is one of them, and false if it
   * joins later.
   */
  boolean awaitInitialMembers() {
    return tensor.call("attach", ServerTensorSession::join);
  }

  @Override
  public WorkerContext workerContext() {
    return workerContext;
  }

  @Override
  public int rank() {
    return rank;
  }

  @Override
  public List<Integer> members() {
    return members;
  }

  /**
   * Sets whether barriers leave out later joiners, which skip the start-up calls of the initial
   * members.
   */
  void setInitialMembersOnly(boolean only) {
    initialMembersOnly = only;
  }

  private PushMetadata pushMetadata(boolean isBarrier, CallSignature call, byte[] message) {
    return new PushMetadata(isBarrier, initialMembersOnly, call, message);
  }

  /** Pushes a gradient in a round, and overwrites {@code out} with the round's mean. */
  PushOutcome reduce(
      CallSignature call, byte[] message, @Nullable Tensor gradient, double examples, Tensor out) {
    return push(
        new PushArguments(gradient, examples, 0, pushMetadata(false, call, message), out, false));
  }

  /** Waits for every member to make the same call. */
  PushOutcome barrier(CallSignature call, byte[] message) {
    return push(new PushArguments(null, 0, 0, pushMetadata(true, call, message), null, false));
  }

  private PushOutcome push(PushArguments arguments) {
    PushOutcome outcome = tensor.push(arguments);
    if (outcome.notes().containsKey(rank)) {
      members = List.copyOf(new TreeSet<>(outcome.notes().keySet()));
      version = outcome.version();
    }
    return outcome;
  }

  /** Whether this worker was a member in a round or barrier. */
  boolean tookPartIn(PushOutcome outcome) {
    return outcome.dropReason() == null && outcome.notes().containsKey(rank);
  }

  @Override
  public SortedMap<Integer, byte[]> gather(CallSignature call, byte[] message) {
    PushOutcome result =
        barrier(
            call, new ReplicaPushNote(ReplicaPushNote.Kind.OTHER, new byte[0], message).encode());
    if (!tookPartIn(result)) {
      throw new NotAMemberException();
    }
    return ReplicaPushNote.payloadsIn(result);
  }

  @Override
  public boolean broadcast(Tensor data, int root) {
    long label = version;
    if (rank == root) {
      Frame bytes = new SnapshotWriter(() -> List.of(data), new FrameSpool()).whole();
      try {
        tensor.call("broadcast", session -> session.putBlob(label, false, bytes));
      } finally {
        SpooledFrame.release(bytes);
      }
    }
    CallSignature call = CallSignature.of("broadcast");
    byte[] rootLabel =
        gather(call, ByteBuffer.allocate(Long.BYTES).putLong(label).array()).get(root);
    if (rootLabel == null || rootLabel.length != Long.BYTES) {
      return false;
    }
    boolean arrived =
        rank == root || fetch(Math.max(0, ByteBuffer.wrap(rootLabel).getLong()), data);
    return gather(call, new byte[arrived ? 0 : 1]).values().stream()
        .allMatch(message -> message.length == 0);
  }

  private boolean fetch(long label, Tensor target) {
    Frame bytes = tensor.call("broadcast", session -> session.getBlob(label, false)).bytes();
    if (bytes != null) {
      try {
        SnapshotLoader.loadWhole(() -> List.of(target), bytes);
      } finally {
        SpooledFrame.release(bytes);
      }
    }
    return bytes != null;
  }

  /** Overwrites what the servers hold, their residuals included. Every member calls it. */
  void reset(@Nullable Tensor values, long updates) {
    runOnLeader(
        CallSignature.of("reset the servers"),
        () -> tensor.call("restore", session -> session.assign(values, updates)));
  }

  /** Has the lowest rank do some work, and the next one if it is lost. Every member calls this. */
  void runOnLeader(CallSignature call, Runnable work) {
    int leader;
    do {
      leader = gather(call, new byte[0]).firstKey();
      if (leader == rank) {
        work.run();
      }
    } while (!gather(call, new byte[0]).containsKey(leader));
  }

  /** Fails every worker with a mismatch, if the tensor still has fewer updates than these. */
  void stopGroup(long updates, String reason) {
    try {
      tensor.call("resume", session -> session.abort(updates, reason));
    } catch (GradwireException e) {
      LOG.debug("Rank {} cannot stop the group, which may have ended already", rank, e);
    }
  }

  void withEncoder(Consumer<PushEncoder> work) {
    tensor.callLocal(
        "checkpoint",
        session -> {
          work.accept(session.encoder());
          return true;
        });
  }

  void close() {
    tensor.close();
    client.close();
  }
}
