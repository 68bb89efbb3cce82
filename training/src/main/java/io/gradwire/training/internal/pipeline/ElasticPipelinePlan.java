package io.gradwire.training.internal.pipeline;

import static java.util.Objects.requireNonNull;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.training.internal.pipeline.PipelineWorkerStatus.Call;
import io.gradwire.training.internal.pipeline.PipelineWorkerStatus.Phase;
import io.gradwire.training.internal.pipeline.StageCallChecker.Operation;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.NavigableMap;
import java.util.NavigableSet;
import java.util.Optional;
import java.util.TreeSet;
import java.util.function.IntPredicate;
import java.util.function.Predicate;
import java.util.stream.IntStream;

/**
 * What the workers of an elastic pipeline do next. Each computes it from the same statuses, so all
 * make the same calls in their stages' groups, and all stages stay at one step.
 */
final class ElasticPipelinePlan {
  /** After any action but the last two, the workers exchange their statuses again. */
  enum Action {
    /** Every stage syncs, which lets the new workers into their stages' groups. */
    ADMIT,
    /** The workers that are closing leave the job, since the others are not. */
    LEAVE,
    /** New workers skip the calls of their programs that the others have passed. */
    SKIP_AHEAD,
    /** No replica has all its stages, so the workers wait for new ones. */
    WAIT,
    /** Every stage makes a step, with gradients from the replicas that {@link #trains}. */
    STEP,
    /** All workers are making the same call, other than training, and carry it out. */
    RUN
  }

  private final NavigableMap<Integer, PipelineWorkerStatus> statuses;
  private final int stages;
  private final NavigableSet<Integer> inStep = new TreeSet<>();

  /** For each replica, the call of its workers that are in step. */
  private final Map<Integer, Call> replicaCalls = new HashMap<>();

  /** The one call of all workers that are in step, or training if any of them trains. */
  private Operation operation = Operation.TRAIN;

  private final Action action;

  /**
   * Decides from each member's status, by rank.
   *
   * @throws GroupLostException if a stage has lost all its workers
   * @throws MismatchException if the workers' programs disagree
   */
  ElasticPipelinePlan(NavigableMap<Integer, PipelineWorkerStatus> statuses, int stages) {
    this.statuses = statuses;
    this.stages = stages;
    requireEveryStage(ranksWhere(status -> status.phase() != Phase.ENTERING), stages);
    inStep.addAll(ranksWhere(status -> status.phase() == Phase.IN_STEP));
    action =
        ranksWhere(status -> status.phase() == Phase.ENTERING).isEmpty() ? decide() : Action.ADMIT;
  }

  /** Throws unless each stage has a worker among these ranks. */
  static void requireEveryStage(Collection<Integer> ranks, int stages) {
    for (int stage = 0; stage < stages; stage++) {
      int wanted = stage;
      if (ranks.stream().noneMatch(rank -> rank % stages == wanted)) {
        throw stageLost(stage);
      }
    }
  }

  static GroupLostException stageLost(int stage) {
    return new GroupLostException(
        "no running worker has the weights of stage "
            + stage
            + "; start all workers again and resume from a checkpoint, and run more replicas to"
            + " survive such a loss");
  }

  private List<Integer> ranksWhere(Predicate<PipelineWorkerStatus> test) {
    return statuses.keySet().stream().filter(rank -> test.test(status(rank))).toList();
  }

  private PipelineWorkerStatus status(int rank) {
    return requireNonNull(statuses.get(rank));
  }

  private Call callOf(int rank) {
    return status(rank).call();
  }

  private Action decide() {
    int first = statuses.firstKey();
    for (int rank : statuses.keySet()) {
      if (status(rank).step() != status(first).step()) {
        throw mismatch(first, rank, "start every stage from the same step");
      }
    }
    if (inStep.isEmpty()) {
      inStep.add(first);
    }
    if (!ranksWhere(status -> status.call().is(Operation.CLOSE)).isEmpty()
        && !inStep.stream().allMatch(rank -> callOf(rank).is(Operation.CLOSE))) {
      return Action.LEAVE;
    }
    requireMatchingCalls();
    if (operation == Operation.TRAIN) {
      findWorkersInStep();
    }
    if (statuses.keySet().stream().anyMatch(this::skipsAhead)) {
      return Action.SKIP_AHEAD;
    }
    if (operation != Operation.TRAIN) {
      return Action.RUN;
    }
    return statuses.keySet().stream().anyMatch(rank -> allStages(rank, statuses::containsKey))
        ? Action.STEP
        : Action.WAIT;
  }

  /** A replica that has run out of batches may wait in a sync while the others train. */
  private void requireMatchingCalls() {
    int reference =
        inStep.stream()
            .filter(rank -> callOf(rank).is(Operation.TRAIN))
            .findFirst()
            .orElse(inStep.first());
    operation = callOf(reference).operation();
    Map<Integer, Integer> firstOfReplica = new HashMap<>();
    for (int rank : inStep) {
      Call call = callOf(rank);
      int sibling = firstOfReplica.computeIfAbsent(rank / stages, replica -> rank);
      if (!call.equals(callOf(sibling))) {
        throw mismatch(
            sibling,
            rank,
            "make the same calls on every stage of a replica, with the same samples in the same"
                + " order");
      }
      boolean waits = call.is(Operation.END_EPOCH) || call.is(Operation.SYNC);
      if (!call.is(operation) && !(waits && operation == Operation.TRAIN)) {
        throw mismatch(reference, rank, "make that call on every worker at the same step");
      }
      replicaCalls.put(rank / stages, call);
    }
  }

  /**
   * A new worker is in step once it has its replica's batch. In a replica of only new workers, the
   * first that has a batch of the running epoch sets the pace.
   */
  private void findWorkersInStep() {
    List<Integer> training =
        ranksWhere(status -> status.call().is(Operation.TRAIN) && !status.isInOldEpoch());
    training.stream()
        .filter(rank -> status(rank).phase() == Phase.SKIPPED_AHEAD)
        .forEach(rank -> replicaCalls.putIfAbsent(rank / stages, callOf(rank)));
    training.stream()
        .filter(rank -> callOf(rank).equals(replicaCalls.get(rank / stages)))
        .forEach(inStep::add);
  }

  private MismatchException mismatch(int one, int other, String remedy) {
    return new MismatchException(
        String.format(Locale.ROOT, "%s, but %s; %s", describe(one), describe(other), remedy));
  }

  private String describe(int rank) {
    Call call = callOf(rank);
    return String.format(
        Locale.ROOT,
        "stage %d of replica %d calls %s%s at step %d",
        rank % stages,
        rank / stages,
        call.operation().method,
        call.is(Operation.TRAIN)
            ? String.format(Locale.ROOT, " with samples of hash %08x", (int) call.samplesHash())
            : "",
        status(rank).step());
  }

  /** Whether all ranks of this rank's replica pass a test. */
  private boolean allStages(int rank, IntPredicate test) {
    int first = rank - rank % stages;
    return IntStream.range(first, first + stages).allMatch(test);
  }

  Action action() {
    return action;
  }

  /** The step of the workers that have their stages. */
  long step() {
    return status(ranksWhere(status -> status.phase() != Phase.ENTERING).get(0)).step();
  }

  boolean isInStep(int rank) {
    return inStep.contains(rank);
  }

  /** Whether this rank must skip calls until its program reaches {@link #targetOf}. */
  boolean skipsAhead(int rank) {
    if (isInStep(rank)) {
      return false;
    }
    Optional<Call> target = targetOf(rank);
    boolean waitsThere =
        !callOf(rank).is(Operation.TRAIN) && target.equals(Optional.of(callOf(rank)));
    return !waitsThere && (operation != Operation.TRAIN || status(rank).phase() == Phase.BEHIND);
  }

  /** The call that a new worker must reach. Empty means any batch. */
  Optional<Call> targetOf(int rank) {
    return operation == Operation.TRAIN
        ? Optional.ofNullable(replicaCalls.get(rank / stages))
        : Optional.of(Call.of(operation));
  }

  /** Whether this rank's replica has all its stages, and their programs are in step. */
  boolean isRunning(int rank) {
    return allStages(rank, inStep::contains);
  }

  /** Whether this rank's replica runs a batch in this step. */
  boolean trains(int rank) {
    return isRunning(rank) && callOf(rank).is(Operation.TRAIN);
  }

  boolean anyReplicaTrains() {
    return inStep.stream().anyMatch(this::trains);
  }

  /** Whether every stage of this rank's replica still has its channels. */
  boolean isConnected(int rank) {
    return allStages(rank, each -> statuses.containsKey(each) && status(each).isConnected());
  }

  boolean anyLacksFullModel() {
    return !ranksWhere(PipelineWorkerStatus::lacksFullModel).isEmpty();
  }

  /** A number that no earlier plan had. */
  long nonce() {
    return status(statuses.firstKey()).nonce();
  }

  /** The ranks below {@code size} that are not members. */
  List<Integer> missingRanks(int size) {
    return IntStream.range(0, size).filter(rank -> !statuses.containsKey(rank)).boxed().toList();
  }
}
