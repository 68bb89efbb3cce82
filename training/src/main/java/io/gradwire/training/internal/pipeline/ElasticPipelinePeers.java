package io.gradwire.training.internal.pipeline;

import static java.util.Objects.requireNonNull;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.adapter.PipelineStage;
import io.gradwire.training.adapter.StageCoordinates;
import io.gradwire.training.internal.agreement.CommunicatorReplicaGroup;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.training.internal.checkpoint.CheckpointRestorer;
import io.gradwire.training.internal.checkpoint.GroupCheckpointer;
import io.gradwire.training.internal.pipeline.PipelineWorkerStatus.Call;
import io.gradwire.training.internal.pipeline.PipelineWorkerStatus.Phase;
import io.gradwire.training.internal.pipeline.StageCallChecker.Operation;
import io.gradwire.training.internal.replica.DefaultReplica;
import io.gradwire.training.internal.replica.ReducerStrategy;
import io.gradwire.transport.internal.UnitParser;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.NavigableMap;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.ThreadLocalRandom;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A pipeline worker's part in an elastic job. Each call but an evaluation begins with a round of
 * the world, in which the workers exchange their statuses and so agree on an {@link
 * ElasticPipelinePlan}.
 *
 * <p>The workers of a stage form an elastic sub-group, whose rounds survive a loss. A worker whose
 * replica has stopped takes part in them without a gradient, and so keeps its stage up to date. If
 * a replica stops in mid-batch, the stages that had finished the batch still use its gradient. That
 * needs no vote: each stage applies a mean of whole batches' gradients at the same weights.
 *
 * <p>A new worker fetches its stage while the others train, then joins the world, and then its
 * stage's group. In any other order the two groups could wait for each other. So a worker that is
 * evicted from either does not rejoin by itself.
 */
final class ElasticPipelinePeers<T> implements PipelinePeers<T> {
  private static final Logger LOG = LoggerFactory.getLogger(ElasticPipelinePeers.class);
  private static final CallSignature LINEAGE = CallSignature.of("pipeline lineage");
  private static final long WAIT_PAUSE_MS = 50;

  private final GroupCommunicator world;
  private final StageCoordinates coordinates;
  private final PipelineStage<T> stage;
  private final CallSignature statusCall;
  private final long firstNonce;
  private final GroupCommunicator stageReplicas;
  private final ReplicaStageChannels<T> channels;
  private final PipelineCallSkipper skipper;
  private @Nullable DefaultReplica replica;
  private GroupCheckpointer.@Nullable LineageStore lineage;
  private boolean hasEntered;
  private boolean isInStep;
  private boolean hasFailed;
  private List<Integer> missingRanks = List.of();

  /**
   * Opens the stage's group.
   *
   * @param statusCall has the options that a new worker must share with the others
   * @param firstNonce a new number that the workers which start together share, or empty for a
   *     worker that joins them later
   */
  ElasticPipelinePeers(
      GroupCommunicator world,
      StageCoordinates coordinates,
      PipelineStage<T> stage,
      PipelineOptions options,
      CallSignature statusCall,
      Optional<Long> firstNonce) {
    this.world = world;
    this.coordinates = coordinates;
    this.stage = stage;
    this.statusCall = statusCall;
    this.firstNonce = firstNonce.orElse(0L);
    hasEntered = firstNonce.isPresent();
    isInStep = hasEntered;
    channels = new ReplicaStageChannels<>(world, coordinates, stage, options);
    skipper = new PipelineCallSkipper(coordinates, world.settings());
    stageReplicas = openStageGroup();
    stageReplicas.failIfEvicted();
    stageReplicas.stopCatchingUpWhen(this::isWorldBelowMinimum);
  }

  /**
   * A worker that is new to the world must be new to its stage's group too, or that group would
   * wait for it, and might take its untrained weights. If the group was only forming, it comes
   * again.
   */
  private GroupCommunicator openStageGroup() {
    List<Integer> ranks =
        PipelinePeers.ranksWhere(coordinates, each -> each.stage() == coordinates.stage());
    for (int attempt = 0; attempt < 2; attempt++) {
      GroupCommunicator group = world.group("pipeline.stage" + coordinates.stage(), ranks, 1);
      if (hasEntered || group.view().isJoining()) {
        return group;
      }
      group.abandon(new GroupLostException(coordinates + " will join once the group is running"));
      group.close();
    }
    throw ElasticPipelinePlan.stageLost(coordinates.stage());
  }

  /** The members then make no step, in which they could send the stage, until this worker joins. */
  private boolean isWorldBelowMinimum() {
    return world.view().members().size() - 1 < world.settings().minMembers();
  }

  private DefaultReplica replica() {
    return requireNonNull(replica);
  }

  @Override
  public List<Integer> stoppedReplicas() {
    return missingRanks.stream().map(rank -> rank / coordinates.stages()).distinct().toList();
  }

  @Override
  public GroupCommunicator stageReplicas() {
    return stageReplicas;
  }

  /** Its calls fail once a stage has no worker, so a checkpoint never lacks a stage. */
  @Override
  public ReplicaGroup all() {
    return new CommunicatorReplicaGroup(world) {
      @Override
      public SortedMap<Integer, byte[]> gather(CallSignature call, byte[] message) {
        SortedMap<Integer, byte[]> messages = gatherAsMember(call, message);
        ElasticPipelinePlan.requireEveryStage(messages.keySet(), coordinates.stages());
        return messages;
      }
    };
  }

  private SortedMap<Integer, byte[]> gatherAsMember(CallSignature call, byte[] message) {
    return world
        .callIfMember(() -> world.gather(call, message))
        .orElseThrow(
            () ->
                new GroupLostException(
                    coordinates
                        + " was evicted, and the pipeline has gone on without it; start this worker"
                        + " again, and raise GRADWIRE_PEER_TIMEOUT if it was only slow"));
  }

  @Override
  public void start(DefaultReplica openReplica, GroupCheckpointer.LineageStore store) {
    replica = openReplica;
    lineage = store;
    if (hasEntered && world.view().members().containsAll(channels.ranks())) {
      channels.connect(firstNonce);
    }
  }

  @Override
  public Optional<PipelineSchedule<T>> schedule() {
    return channels.schedule();
  }

  @Override
  public OptionalDouble train(long[] samples, @Nullable T inputs, @Nullable T labels) {
    channels.announce(Operation.TRAIN, replica().step(), samples.length);
    if (agreeOn(Call.of(Operation.TRAIN, samples)).isEmpty()) {
      return OptionalDouble.empty();
    }
    OptionalDouble loss = channels.run(schedule -> schedule.train(samples, inputs, labels));
    if (loss.isPresent()) {
      stage.update(samples.length);
    } else {
      stepWithoutBatch();
    }
    return loss;
  }

  private void stepWithoutBatch() {
    stage.discardGradient();
    ((ReducerStrategy) replica().strategy()).stepWithoutBatch();
    stage.discardGradient();
    replica().progress().onPosition(replica().step(), replica().epoch());
  }

  @Override
  public OptionalDouble evaluate(int examples, @Nullable T inputs, @Nullable T labels) {
    channels.announce(Operation.EVALUATE, replica().step(), examples);
    return channels.run(schedule -> schedule.evaluate(examples, inputs, labels));
  }

  @Override
  public boolean begin(Operation operation) {
    // A new worker has the running stage, which is newer than any checkpoint.
    if (operation == Operation.RESTORE && !hasEntered && !isWorldBelowMinimum()) {
      return false;
    }
    channels.announce(operation, replica().step(), 0);
    return agreeOn(Call.of(operation)).isPresent();
  }

  /** The channels close first, which ends the wait of a stage that expects another call. */
  @Override
  public boolean beginClose() {
    channels.close();
    return hasEntered && agreeOn(Call.of(Operation.CLOSE)).orElseThrow().anyLacksFullModel();
  }

  /**
   * Follows the workers' plans until one has this worker carry out its call, and returns that plan.
   * Returns empty if the call is over without that.
   */
  private Optional<ElasticPipelinePlan> agreeOn(Call call) {
    if (skipper.skips(call, replica().epoch())) {
      return Optional.empty();
    }
    boolean hasSkipped = skipper.end();
    long waitStartNs = System.nanoTime();
    boolean waiting = false;
    while (true) {
      ElasticPipelinePlan plan = exchangeStatuses(call, hasSkipped);
      missingRanks = plan.missingRanks(world.size());
      switch (plan.action()) {
        case ADMIT -> admitNewWorkers(plan);
        case LEAVE -> leaveIfClosing(call);
        case SKIP_AHEAD -> {
          if (plan.skipsAhead(world.rank())) {
            skipper.begin(plan.targetOf(world.rank()), plan.anyReplicaTrains());
            if (skipper.leavesOut(call, replica().epoch())) {
              return Optional.empty();
            }
            hasSkipped = skipper.end();
          }
        }
        case WAIT -> {
          waitStartNs = waiting ? waitStartNs : System.nanoTime();
          awaitNewWorkers(plan, waitStartNs, !waiting);
        }
        case STEP -> {
          follow(plan, call);
          if (plan.trains(world.rank())) {
            return Optional.of(plan);
          }
          stepWithoutBatch();
          if (isInStep ? call.is(Operation.TRAIN) : skipper.leavesOut(call, replica().epoch())) {
            return Optional.empty();
          }
        }
        case RUN -> {
          follow(plan, call);
          skipper.onReached();
          return Optional.of(plan);
        }
      }
      waiting = plan.action() == ElasticPipelinePlan.Action.WAIT;
    }
  }

  private ElasticPipelinePlan exchangeStatuses(Call call, boolean hasSkipped) {
    Phase behind = hasSkipped ? Phase.SKIPPED_AHEAD : Phase.BEHIND;
    if (!hasEntered) {
      // The others wait while this worker enters, so it first applies the steps that it has missed.
      stageReplicas.catchUp();
    }
    byte[] own =
        new PipelineWorkerStatus(
                call,
                !hasEntered ? Phase.ENTERING : isInStep ? Phase.IN_STEP : behind,
                !isInStep && skipper.isInOldEpoch(replica().epoch()),
                channels.schedule().isPresent(),
                stage.isFullModelStale(),
                replica().step(),
                ThreadLocalRandom.current().nextLong())
            .encode();
    NavigableMap<Integer, PipelineWorkerStatus> statuses = new TreeMap<>();
    (hasEntered ? gatherAsMember(statusCall, own) : world.gather(statusCall, own))
        .forEach((rank, bytes) -> statuses.put(rank, PipelineWorkerStatus.decode(rank, bytes)));
    return new ElasticPipelinePlan(statuses, coordinates.stages());
  }

  /** A stage's group waits in the sync for a worker that has just joined the world. */
  private void admitNewWorkers(ElasticPipelinePlan plan) {
    syncStage();
    // The round in which a worker joins counts as a step, but only its own stage has made one.
    replica().setStep(plan.step());
    GroupCheckpointer.LineageStore store = requireNonNull(lineage);
    gatherAsMember(LINEAGE, hasEntered ? store.lineage().encode() : new byte[0]).values().stream()
        .filter(message -> message.length > 0)
        .findFirst()
        .filter(message -> !hasEntered)
        .ifPresent(message -> store.setLineage(CheckpointRestorer.decodeLineage(message)));
    hasEntered = true;
  }

  private void syncStage() {
    replica().sync();
    stage.discardGradient();
  }

  private void leaveIfClosing(Call call) {
    if (call.is(Operation.CLOSE)) {
      world.leave(world.settings().transport().peerTimeout());
      throw new MismatchException(
          coordinates
              + " has closed its pipeline while the others train, and so has left the job without"
              + " the other stages' weights; if it has only run out of batches, call endEpoch()"
              + " first");
    }
  }

  /** Each sync is a chance for a new worker to fetch its stage. */
  private void awaitNewWorkers(ElasticPipelinePlan plan, long startNs, boolean isFirstWait) {
    Duration timeout = world.settings().joinTimeout();
    String cause =
        "no replica of the pipeline has all its stages, since ranks "
            + plan.missingRanks(world.size())
            + " are missing";
    if (isFirstWait && world.leader() == world.rank()) {
      LOG.warn("Waiting {} for new workers: {}", UnitParser.format(timeout), cause);
    }
    if (System.nanoTime() - startNs > timeout.toNanos()) {
      throw new GroupLostException(
          String.format(
              Locale.ROOT,
              "%s, and none has joined within %s; start them again, or raise GRADWIRE_JOIN_TIMEOUT",
              cause,
              UnitParser.format(timeout)));
    }
    syncStage();
    try {
      Thread.sleep(WAIT_PAUSE_MS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new GroupLostException("the call was interrupted, so this worker left the pipeline");
    }
  }

  /** Stops this worker's replica, or starts it again, as the plan says. */
  private void follow(ElasticPipelinePlan plan, Call call) {
    isInStep = plan.isInStep(world.rank());
    if (call.is(Operation.CLOSE) || plan.isConnected(world.rank())) {
      return;
    }
    if (channels.schedule().isPresent()) {
      channels.stop(new GroupLostException("one of its stages was lost"));
    }
    if (plan.isRunning(world.rank())) {
      channels.connect(plan.nonce());
      if (coordinates.isFirst() && channels.schedule().isPresent()) {
        LOG.info(
            "Replica {} of the pipeline runs again from step {}",
            coordinates.replica(),
            replica().step());
      }
    }
  }

  /** A stopped replica lacks a stage, so the weights go from any worker that has them to all. */
  @Override
  public void broadcastStage(Tensor weights, int wanted) {
    int root;
    do {
      root =
          world.view().members().stream()
              .filter(rank -> rank % coordinates.stages() == wanted)
              .findFirst()
              .orElseThrow(() -> ElasticPipelinePlan.stageLost(wanted));
    } while (!ReplicaGroup.of(world).broadcast(weights, root));
  }

  @Override
  public void flush() {
    channels.flush();
  }

  @Override
  public long activationBytesSent() {
    return channels.bytesSent();
  }

  @Override
  public void onEpochRead(long epoch) {
    skipper.onEpochRead(epoch);
  }

  @Override
  public boolean seeksCallAfterEpoch() {
    return !isInStep && skipper.seeksCallAfterEpoch();
  }

  @Override
  public boolean isIntact() {
    return world.isIntact() && stageReplicas.isIntact();
  }

  /**
   * The others would wait for this worker in the world, so it goes from there too. A group that it
   * is leaving on another thread may still be taking its residuals.
   */
  @Override
  public void abandon(Throwable cause) {
    GradwireException lost =
        new GroupLostException(
            String.valueOf(PipelinePeers.describeFailure(coordinates, cause).getMessage()));
    hasFailed = true;
    channels.abandon(lost);
    for (GroupCommunicator group : List.of(stageReplicas, world)) {
      if (group.isIntact()) {
        group.abandon(lost);
      }
    }
  }

  @Override
  public void closeChannels() {
    channels.close();
  }

  /** If only the stage's group has failed, the others would still wait for this worker. */
  @Override
  public void close() {
    if (!stageReplicas.isIntact() && world.isIntact()) {
      world.abandon(new GroupLostException(coordinates + " has closed its pipeline"));
    }
    try {
      stageReplicas.close();
    } catch (GradwireException e) {
      if (!hasFailed) {
        throw e;
      }
      LOG.debug("The stage's group has failed too", e);
    }
  }
}
