package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.NotJoinedException;
import io.gradwire.Round;
import io.gradwire.View;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.call.AllGatherBytes;
import io.gradwire.internal.call.Barrier;
import io.gradwire.internal.call.CallContext;
import io.gradwire.internal.call.CollectiveOp;
import io.gradwire.internal.call.ReducerRegistry;
import io.gradwire.internal.call.StaleWeightGuard;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.protocol.ExpectedJoiners;
import io.gradwire.internal.protocol.GroupProtocol;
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
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The {@link Communicator} of a worker in a group. It wires together the network, the protocol and
 * the call queue, and adds the calls that other gradwire modules use.
 */
public final class GroupCommunicator extends AbstractCollectives implements Communicator {
  private static final Logger LOG = LoggerFactory.getLogger(GroupCommunicator.class);
  private static final String TIMEOUT_REMEDY = "raise GRADWIRE_CALL_TIMEOUT if it is only slow";

  /**
   * The timeout for joining, which has its own deadlines. Those pause while a state transfer makes
   * progress.
   */
  private static final Duration NO_LIMIT = Duration.ofDays(365);

  private final WorkerSettings settings;
  private final NettyEnvironment environment;
  private final SubgroupTree subgroupTree;
  private final ProtocolRunner runner;
  private final CallQueue callQueue;
  private final GroupShutdown shutdown;
  private final ReducerRegistry reducerRegistry;
  private final CallContext context;
  private final CallContext transferContext;
  private final GroupProtocol protocol;
  private final WorkerContext workerContext;
  private final int rank;
  private final Consumer<Boolean> onLeaderAnswer;
  private volatile DefaultView view;
  private boolean rejoinsAfterEviction = true;

  private GroupCommunicator(
      WorkerSettings settings,
      NettyEnvironment environment,
      Kernels kernels,
      SubgroupTree subgroupTree,
      Supplier<Transport> transportFactory) {
    this.subgroupTree = subgroupTree;
    this.settings = settings;
    this.environment = environment;
    reducerRegistry = new ReducerRegistry(settings.kernels());
    protocol = environment.open(settings, reducerRegistry);
    onLeaderAnswer = protocol.leaderTracker()::answered;
    if (settings.serverSettings().hasServers()) {
      protocol.leaderTracker().followViews();
    }
    runner =
        new ProtocolRunner(
            protocol, environment.eventQueue(), subgroupTree.errorPrefix(), subgroupTree.telemetry);

    callQueue = new CallQueue(runner, subgroupTree.telemetry);
    subgroupTree.setJoiningRunner(runner);
    MembershipView membershipView = runner.await(GroupProtocol::join, NO_LIMIT, TIMEOUT_REMEDY);
    rank = protocol.rank();
    context = CallContext.uncompressed(rank, settings.size(), kernels);
    transferContext = CallContext.uncompressed(rank, settings.size(), settings.kernels().open());
    workerContext =
        new WorkerContext(
            settings,
            rank,
            subgroupTree.telemetry,
            environment.transport(),
            transportFactory,
            () -> protocol.leaderTracker().stepBegins(rank));
    shutdown =
        new GroupShutdown(
            settings, rank, environment, subgroupTree, runner, callQueue, this::freeResources);
    view =
        membershipView.ranks().contains(rank)
            ? DefaultView.of(membershipView.number(), membershipView.ranks(), rank, false)
            : viewWithJoiner(membershipView, rank);
    if (settings.size() > 1) {
      runner.startBackgroundThread();
    }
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
                transportFactory));
  }

  /** Forms or joins a sub-group. Sub-groups use no parameter servers. */
  static GroupCommunicator join(
      WorkerSettings settings,
      Supplier<NettyEnvironment> networkFactory,
      SubgroupTree subgroupTree) {
    return join(
        settings,
        networkFactory,
        subgroupTree,
        () -> {
          throw new IllegalStateException("a sub-group has no transport of its own");
        });
  }

  private static GroupCommunicator join(
      WorkerSettings settings,
      Supplier<NettyEnvironment> networkFactory,
      SubgroupTree subgroupTree,
      Supplier<Transport> transportFactory) {
    Kernels kernels = settings.kernels().open();
    NettyEnvironment environment = networkFactory.get();
    GroupCommunicator communicator = null;
    try {
      communicator =
          new GroupCommunicator(settings, environment, kernels, subgroupTree, transportFactory);
      return communicator;
    } finally {
      if (communicator == null) {
        environment.close(NettyEnvironment.FAILURE_LINGER, false, false);
        kernels.close();
      }
    }
  }

  public static GroupCommunicator of(Communicator communicator) {
    if (requireNonNull(communicator, "communicator") instanceof GroupCommunicator member) {
      return member;
    }
    if (communicator instanceof ServerOnlyCommunicator) {
      throw ServerOnlyCommunicator.noGroupError();
    }
    throw new IllegalArgumentException(
        communicator.getClass().getName()
            + " is not gradwire's communicator; pass the one that Communicator.builder() made");
  }

  /** Returns the view as it would be with this joiner in it. */
  private static DefaultView viewWithJoiner(MembershipView membershipView, int rank) {
    return DefaultView.of(
        membershipView.number(),
        Stream.concat(membershipView.ranks().stream(), Stream.of(rank))
            .distinct()
            .sorted()
            .toList(),
        rank,
        true);
  }

  public WorkerSettings settings() {
    return settings;
  }

  WorkerContext workerContext() {
    return workerContext;
  }

  /** Whether calls can still succeed. */
  public boolean isIntact() {
    return !callQueue.hasEnded() && runner.failure() == null;
  }

  /** Returns the failure that ended the group, if a call has thrown it. */
  public Optional<Throwable> thrownFailure() {
    return Optional.ofNullable(runner.thrownFailure());
  }

  /** Fails the group for an external reason, which the other members' errors repeat. */
  public void abandon(GradwireException cause) {
    runner.abandon(cause);
  }

  @Override
  GroupCommunicator communicator() {
    return this;
  }

  StaleWeightGuard staleWeightGuard() {
    return reducerRegistry.staleWeightGuard();
  }

  ExpectedJoiners expectedJoiners() {
    return protocol.expectedJoiners();
  }

  CallQueue callQueue() {
    return callQueue;
  }

  @Override
  public CallContext context() {
    return context;
  }

  @Override
  CallContext transferContext() {
    return transferContext;
  }

  @Override
  public View view() {
    MembershipView joiningView = runner.viewWhileJoining();
    DefaultView last = view;
    if (joiningView == null || !isIntact()) {
      boolean leads =
          leader() == rank && !last.isJoining() && !staleWeightGuard().hasStaleWeights();
      return last.withLead(leads, onLeaderAnswer);
    }
    return joiningView.members().isEmpty()
        ? DefaultView.of(last.number(), last.members(), rank, true)
        : viewWithJoiner(joiningView, rank);
  }

  /**
   * Returns the leader's rank as of the latest round. Unlike {@link View#isLeader}, this never
   * marks the job as finished.
   */
  public int leader() {
    return protocol.leaderTracker().leader();
  }

  /**
   * Runs a round that is a join point, so that this worker first joins if it has to. Call it inside
   * {@link CallQueue#call}.
   */
  <T> T run(CollectiveOp<T> collective) {
    if (!rejoinsAfterEviction) {
      return runAsMember(collective);
    }
    long startNs = System.nanoTime();
    RoundResult result =
        runner.await(
            protocol -> protocol.runAtJoinPoint(collective),
            settings.callTimeout(),
            TIMEOUT_REMEDY);
    return finish(collective, result, startNs);
  }

  /** Runs a round that is not a join point. Call it inside {@link CallQueue#call}. */
  <T> T runAsMember(CollectiveOp<T> collective) {
    long startNs = System.nanoTime();
    return runner
        .await(protocol -> protocol.runIfMember(collective), settings.callTimeout(), TIMEOUT_REMEDY)
        .map(result -> finish(collective, result, startNs))
        .orElseThrow(() -> notJoined(collective.joinPoint().title()));
  }

  private NotJoinedException notJoined(String call) {
    return new NotJoinedException(
        subgroupTree.errorPrefix() + call + ": " + GroupProtocol.NOT_JOINED);
  }

  private <T> T finish(CollectiveOp<T> collective, RoundResult result, long startNs) {
    if (result.view() != view.number()
        || view.isJoining()
        || !result.ranks().equals(view.members())) {
      view = DefaultView.of(result.view(), result.ranks(), rank, false);
      subgroupTree.onJoined(result.joinedRanks());
    }
    shutdown.markHasResult();
    T outcome = runner.runOrFail(() -> collective.finish(result, protocol.bytesSent()));
    subgroupTree.telemetry.reportCall(
        collective.joinPoint().title(), result.number(), startNs, collective::stats);
    return outcome;
  }

  @Override
  public void barrier() {
    call(new Barrier("barrier"));
  }

  @Override
  public Round joinPoint() {
    return callQueue.call(() -> run(new Barrier("joinPoint")));
  }

  /**
   * Gathers a byte array from every member, by rank. The members must pass the same call signature.
   * Outside {@link #callIfMember} this is a join point, since a replica's sync consists of such
   * calls.
   */
  public SortedMap<Integer, byte[]> gather(CallSignature call, byte[] payload) {
    return gather(call, UnaryOperator.identity(), payload);
  }

  /** See {@link AllGatherBytes}. */
  public SortedMap<Integer, byte[]> gather(
      CallSignature joinPoint, UnaryOperator<CallSignature> extendSignature, byte[] payload) {
    AllGatherBytes allGatherBytes = new AllGatherBytes(joinPoint, extendSignature, payload);
    return callQueue.call(() -> run(allGatherBytes));
  }

  @Override
  public GroupGradientReducer reducer(String name, Layout layout, Compression compression) {
    requireNonNull(name, "name");
    return callQueue.call(
        () ->
            new GroupGradientReducer(
                this,
                reducerRegistry,
                reducerRegistry.open(name, layout, compression, rank, size())));
  }

  /**
   * Returns the site of each rank in the newest view. The name is empty for a rank without a site.
   */
  public SortedMap<Integer, String> sites() {
    SortedMap<Integer, String> sites = new TreeMap<>();
    callQueue
        .call(() -> runner.await(GroupProtocol::join, NO_LIMIT, TIMEOUT_REMEDY))
        .members()
        .forEach(member -> sites.put(member.rank(), member.site()));
    return sites;
  }

  /**
   * Runs calls that the group makes only once, and at which no worker can therefore join. Returns
   * empty if this worker is joining, or is evicted during the calls.
   */
  public <T> Optional<T> callIfMember(Supplier<T> calls) {
    callQueue.awaitAsyncCalls();
    boolean before = rejoinsAfterEviction;
    rejoinsAfterEviction = false;
    try {
      return view().isJoining() ? Optional.empty() : Optional.of(calls.get());
    } catch (NotJoinedException e) {
      return Optional.empty();
    } finally {
      rejoinsAfterEviction = before;
    }
  }

  /** Runs calls on another thread, after the asynchronous calls submitted so far. */
  public <T> CompletableFuture<T> runAsync(Supplier<T> calls) {
    return callQueue.callAsync(calls);
  }

  /** Waits for the asynchronous calls submitted so far, each of which has a deadline. */
  public void awaitAsyncCalls() {
    callQueue.awaitAsyncCalls();
  }

  /** Brings a joiner's replicated models up to date with the group's. */
  public void catchUp() {
    callQueue.call(
        () -> runner.await(GroupProtocol::catchUp, settings.callTimeout(), TIMEOUT_REMEDY));
  }

  /**
   * Writes a checkpoint. It replaces the file only once the last round is final and the others have
   * confirmed that this worker is still a member. If it is not a member, this logs a warning and
   * returns false.
   */
  public boolean save(Supplier<CheckpointWriter> writer, Path file) {
    return callQueue.call(
        () -> {
          try {
            if (view().isJoining()) {
              throw notJoined("save");
            }
            writer
                .get()
                .save(
                    file,
                    () -> {
                      if (!runner.await(
                          GroupProtocol::confirmLastRound,
                          settings.callTimeout(),
                          TIMEOUT_REMEDY)) {
                        throw notJoined("save");
                      }
                    });
            return true;
          } catch (NotJoinedException notAMember) {
            LOG.warn(
                "Not writing {}, since rank {} has yet to join or rejoin the group", file, rank);
            return false;
          }
        });
  }

  @Override
  public GroupCommunicator group(String name, List<Integer> ranks) {
    if (!callQueue.hasEnded()) {
      runner.requireIntact();
    }
    return subgroupTree.open(this, environment, name, ranks);
  }

  @Override
  public long bytesSent() {
    return environment.bytesSent() + workerContext.ownBytesSent();
  }

  /**
   * Returns the bytes that this worker has sent to other sites, in all its groups. A message counts
   * as soon as it is queued.
   */
  public long siteBytesSent() {
    return environment.siteBytesSent();
  }

  @Override
  public boolean leave(Duration deadline) {
    if (deadline.isNegative()) {
      throw new IllegalArgumentException(
          "the deadline is " + deadline + "; give the time that leaving may take");
    }
    workerContext.close();
    return subgroupTree.leave(Collections.min(List.of(deadline, NO_LIMIT)), shutdown::leave);
  }

  @Override
  public void close() {
    try {
      workerContext.close();
      shutdown.close();
    } finally {
      callQueue.close();
      if (subgroupTree.telemetry.isWorld()) {
        subgroupTree.telemetry.observers().close();
      }
    }
  }

  private void freeResources() {
    reducerRegistry.closeAll();
    context.chunkReducer().kernels().close();
    transferContext.chunkReducer().kernels().close();
  }
}
