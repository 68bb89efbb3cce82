package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.View;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.call.AllGatherBytes;
import io.gradwire.internal.call.CallContext;
import io.gradwire.internal.call.CollectiveOp;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.protocol.MemberStateMachine;
import io.gradwire.internal.protocol.ProtocolTask;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The {@link Communicator} of a worker in a group. It also has the calls that other gradwire
 * modules use.
 */
public final class GroupCommunicator extends GroupCollectives implements Communicator {
  private static final Logger LOG = LoggerFactory.getLogger(GroupCommunicator.class);

  private final GroupMember member;
  private final GroupShutdown shutdown;
  private final WorkerContext workerContext;
  private volatile BooleanSupplier stopsCatchingUp = () -> false;

  private GroupCommunicator(
      GroupMember member,
      Kernels kernels,
      Supplier<Transport> transportFactory,
      @Nullable WorkerContext parent) {
    super(
        member,
        CallContext.uncompressed(member.rank, member.settings.size(), kernels),
        CallContext.uncompressed(
            member.rank, member.settings.size(), member.settings.kernels().open()));
    this.member = member;
    workerContext =
        new WorkerContext(
            member.settings,
            member.rank,
            member.subgroupTree.telemetry,
            member.environment.transport(),
            transportFactory,
            () -> member.protocol.leaderTracker().stepBegins(member.rank),
            parent);
    shutdown = new GroupShutdown(member, this::freeResources);
  }

  /** Forms or joins the group over TCP or in memory, as {@code channelProvider} determines. */
  public static GroupCommunicator join(WorkerSettings settings, ChannelProvider channelProvider) {
    return join(settings, () -> new NettyTransport(settings.transport(), channelProvider));
  }

  /** Forms or joins the group on a transport, which is created only if there can be peers. */
  public static GroupCommunicator join(
      WorkerSettings settings, Supplier<Transport> transportFactory) {
    return WorkerContext.createObserved(
        settings,
        observers ->
            join(
                settings,
                () -> new NettyEnvironment(settings.size() == 1 ? null : transportFactory.get()),
                new SubgroupTree(settings, observers),
                transportFactory,
                null));
  }

  /** Opens a world of one worker, which the settings must describe. */
  public static GroupCommunicator alone(WorkerSettings settings) {
    return join(settings, ChannelProvider.memory());
  }

  /** Forms or joins the world or, if there is a parent, a sub-group. */
  static GroupCommunicator join(
      WorkerSettings settings,
      Supplier<NettyEnvironment> networkFactory,
      SubgroupTree subgroupTree,
      Supplier<Transport> transportFactory,
      @Nullable WorkerContext parent) {
    Kernels kernels = settings.kernels().open();
    NettyEnvironment environment = networkFactory.get();
    try {
      GroupMember member = new GroupMember(settings, environment, subgroupTree);
      return new GroupCommunicator(member, kernels, transportFactory, parent);
    } catch (RuntimeException | Error e) {
      environment.close(NettyEnvironment.FAILURE_LINGER, false);
      kernels.close();
      throw e;
    }
  }

  public static GroupCommunicator of(Communicator communicator) {
    if (requireNonNull(communicator, "communicator") instanceof GroupCommunicator ours) {
      return ours;
    }
    if (communicator instanceof ServerOnlyCommunicator) {
      throw ServerOnlyCommunicator.noGroupError();
    }
    throw new IllegalArgumentException(
        communicator.getClass().getName()
            + " is not gradwire's communicator; pass the one that Communicator.builder() made");
  }

  public WorkerSettings settings() {
    return member.settings;
  }

  WorkerContext workerContext() {
    return workerContext;
  }

  /** Whether calls can still succeed. */
  public boolean isIntact() {
    return member.isIntact();
  }

  /** Returns the failure that ended the group, if a call has thrown it. */
  public Optional<Throwable> thrownFailure() {
    return Optional.ofNullable(member.runner.thrownFailure());
  }

  /** Fails the group for an external reason, which the other members' errors repeat. */
  public void abandon(GradwireException cause) {
    member.runner.abandon(cause);
  }

  /**
   * Lets a joiner fail the running group, with errors that repeat {@code reason}. Its own
   * communicator fails too.
   */
  public void stopGroup(String reason) {
    try {
      member.call(
          () ->
              member.runner.await(
                  running -> running.stopGroup(reason),
                  settings().transport().peerTimeout(),
                  "the group will fail in its next call"));
    } catch (GradwireException e) {
      // The group has already ended, or its members are busy between two calls.
      LOG.debug("Rank {} has not seen the group stop", rank(), e);
    }
    abandon(new MismatchException(reason));
  }

  @Override
  public View view() {
    return member.view();
  }

  /**
   * Returns the leader's rank as of the latest round. Unlike {@link View#isLeader}, this never
   * marks the job as finished.
   */
  public int leader() {
    return member.protocol.leaderTracker().leader();
  }

  @Override
  public void barrier() {
    call(AllGatherBytes.barrier("barrier"));
  }

  @Override
  public Round joinPoint() {
    return member.call(() -> member.runAtJoinPoint(AllGatherBytes.barrier("joinPoint")));
  }

  /**
   * Gathers a byte array from every member, by rank. The members must pass the same call signature.
   * Outside {@link #callIfMember} this is a join point, since a replica's sync consists of such
   * calls.
   */
  public SortedMap<Integer, byte[]> gather(CallSignature call, byte[] payload) {
    return gather(call, UnaryOperator.identity(), payload);
  }

  /** The same, with {@linkplain CollectiveOp#withExtraFacts facts} that change between calls. */
  public SortedMap<Integer, byte[]> gather(
      CallSignature baseSignature, UnaryOperator<CallSignature> extraFacts, byte[] payload) {
    AllGatherBytes gather = new AllGatherBytes(baseSignature, payload);
    member.call(() -> member.runAtJoinPoint(gather.withExtraFacts(extraFacts)));
    return gather.values();
  }

  @Override
  public GroupGradientReducer reducer(String name, Layout layout, Compression compression) {
    return reducer(name, layout, CodecSpec.parse(compression.toString()));
  }

  /** Opens a reducer with a codec that may have no public spec. */
  public GroupGradientReducer reducer(String name, Layout layout, CodecSpec spec) {
    requireNonNull(name, "name");
    return member.call(
        () ->
            new GroupGradientReducer(
                this, member.reducers.open(name, layout, spec, rank(), size())));
  }

  /**
   * Returns the site of each rank in the newest view. The name is empty for a rank without a site.
   */
  public SortedMap<Integer, String> sites() {
    SortedMap<Integer, String> sites = new TreeMap<>();
    member.call(member::awaitView).members().forEach(each -> sites.put(each.rank(), each.site()));
    return sites;
  }

  /**
   * Runs calls that the group makes only once, and at which no worker can therefore join. Returns
   * empty if this worker is joining, or is evicted during the calls.
   */
  public <T> Optional<T> callIfMember(Supplier<T> calls) {
    return member.callIfMember(calls);
  }

  /** Runs calls on another thread, after the asynchronous calls submitted so far. */
  public <T> CompletableFuture<T> runAsync(Supplier<T> calls) {
    return member.queue.submit(calls);
  }

  /** Waits for the asynchronous calls submitted so far, each of which has a deadline. */
  public void awaitAsyncCalls() {
    member.awaitAsyncCalls();
  }

  /** Brings a joiner's replicated models up to date with the group's. */
  public void catchUp() {
    member.call(() -> member.await(this::startCatchingUp));
  }

  private ProtocolTask<Boolean> startCatchingUp(MemberStateMachine protocol) {
    ProtocolTask<Boolean> task = protocol.catchUp();
    return ProtocolTask.of(
        task::errorPrefix, () -> stopsCatchingUp.getAsBoolean() ? Boolean.FALSE : task.poll());
  }

  /** Lets {@link #catchUp} return early, and leave the rest to the next join point. */
  public void stopCatchingUpWhen(BooleanSupplier condition) {
    stopsCatchingUp = condition;
  }

  /** Makes an eviction fail this worker's calls, where it would otherwise join again. */
  public void failIfEvicted() {
    member.protocol.failIfEvicted();
  }

  /**
   * Writes a checkpoint. It replaces the file only once the last round is final and the others have
   * confirmed that this worker is still a member. If it is not a member, this logs a warning and
   * returns false.
   */
  public boolean save(Supplier<CheckpointWriter> writer, Path file) {
    Runnable confirm =
        () -> {
          if (!member.await(MemberStateMachine::confirmLastRound)) {
            throw member.notJoined("save");
          }
        };
    Supplier<Boolean> write =
        () -> {
          writer.get().save(file, confirm);
          return true;
        };
    boolean saved = member.call(() -> callIfMember(write)).isPresent();
    if (!saved) {
      LOG.warn("Not writing {}, since rank {} has yet to join or rejoin the group", file, rank());
    }
    return saved;
  }

  @Override
  public GroupCommunicator group(String name, List<Integer> ranks) {
    return group(name, ranks, 0);
  }

  /**
   * Opens a sub-group with a minimum of its own.
   *
   * @param minMembers from 1 to the number of ranks, or 0 to lose as many as this group may
   */
  public GroupCommunicator group(String name, List<Integer> ranks, int minMembers) {
    if (!member.queue.hasEnded()) {
      member.runner.requireIntact();
    }
    return member.subgroupTree.open(this, name, ranks, minMembers);
  }

  @Override
  public long bytesSent() {
    return member.environment.bytesSent() + workerContext.ownBytesSent();
  }

  /**
   * Returns the bytes that this worker has sent to other sites, in all its groups. A message counts
   * as soon as it is queued.
   */
  public long siteBytesSent() {
    return member.environment.siteBytesSent();
  }

  @Override
  public boolean leave(Duration deadline) {
    if (deadline.isNegative()) {
      throw new IllegalArgumentException(
          "the deadline is " + deadline + "; give the time that leaving may take");
    }
    workerContext.close();
    return member.subgroupTree.leave(
        Collections.min(List.of(deadline, GroupMember.NO_LIMIT)), shutdown::leave);
  }

  @Override
  public void close() {
    try {
      workerContext.close();
      shutdown.close();
    } finally {
      member.queue.close(NettyEnvironment.FAILURE_LINGER);
      if (member.subgroupTree.telemetry.isWorld()) {
        member.subgroupTree.telemetry.observers().close();
      }
    }
  }

  private void freeResources() {
    member.reducers.closeAll();
    context().chunkReducer().kernels().close();
    transferContext.chunkReducer().kernels().close();
  }
}
