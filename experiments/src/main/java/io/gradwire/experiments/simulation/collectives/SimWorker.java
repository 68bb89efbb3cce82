package io.gradwire.experiments.simulation.collectives;

import static java.util.Objects.requireNonNull;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.LocalSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.experiments.simulation.world.InvariantViolation;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.internal.call.CallContext;
import io.gradwire.internal.call.CollectiveOp;
import io.gradwire.internal.call.ReducerCore;
import io.gradwire.internal.call.ReducerRegistry;
import io.gradwire.internal.call.ReplicatedState;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.membership.CoordinatorClient;
import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.protocol.GroupProtocol;
import io.gradwire.internal.protocol.LeaveProtocol;
import io.gradwire.internal.protocol.PendingCall;
import io.gradwire.internal.protocol.ProtocolTask;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.training.internal.checkpoint.CheckpointRetention;
import io.gradwire.transport.internal.ErrorText;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.SplittableRandom;
import java.util.function.BiFunction;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * The program of a simulated worker. It joins, runs reductions and sums until the job's last round,
 * sometimes saves, and closes.
 */
final class SimWorker implements SimProcess.Program {
  /**
   * Receives a worker's events and makes its decisions: the job does so for the world, and a {@link
   * SimSubgroup} for a sub-group.
   */
  interface Supervisor {
    /**
     * Reports that a worker has stopped. {@code complete} is true if it did so cleanly after the
     * job's last round.
     */
    void onStopped(SimWorker worker, boolean complete, @Nullable String error);

    /** Reports that some residuals are lost, in a way that the library's promises allow. */
    void onResidualsLost();

    /** Whether a joiner with a plain reducer should continue without fetching the weights. */
    default boolean skipsWeights(SimWorker worker) {
      return false;
    }

    /**
     * Whether a worker may depart now. {@code how} is the way in which it departs early, or null
     * after the last round.
     */
    default boolean mayDepart(SimWorker worker, JobScenario.@Nullable Fault how) {
      return true;
    }
  }

  private record PendingTask<T>(ProtocolTask<T> task, Consumer<T> next) {
    void poll(SimWorker owner) {
      T outcome = task.poll();
      if (outcome != null) {
        owner.pending = null;
        // The process may have been killed in the middle of a send.
        if (owner.process.isAlive()) {
          next.accept(outcome);
        }
      }
    }
  }

  private static final KernelChoice SCALAR = new KernelChoice("scalar", 1);

  final SimProcess process;
  private final String name;
  private final JobScenario scenario;
  private final SplittableRandom random;
  private final InvariantChecker checker;
  private final Supervisor supervisor;
  private final ReducerRegistry reducers = new ReducerRegistry(SCALAR);
  private final Kernels kernels = SCALAR.open();
  private final SimModel simModel;
  private final ReplicatedState sharedState;
  private final ReducerCore reducer;
  private final FreshGradientInvariant staleGradients;
  private final CheckpointRetention retention = new CheckpointRetention();
  private final CallContext context;
  private final GroupProtocol protocol;
  private final SendReceiveWorkload sendReceive;
  private @Nullable PendingTask<?> pending;
  private InvariantChecker.@Nullable RoundOutcome lastOutcome;
  private int lastView;
  private int block;
  private boolean joining;

  /** Whether this worker has skipped a sum after an eviction, and so reduces next. */
  private boolean skippedSum;

  private boolean departing;
  private boolean finishing;
  private boolean stopped;
  private JobScenario.@Nullable Fault departureFault;

  SimWorker(
      SimProcess process,
      int port,
      JobScenario scenario,
      ProtocolConfig config,
      InvariantChecker checker,
      Supervisor supervisor) {
    this.process = process;
    this.checker = checker;
    this.supervisor = supervisor;
    this.scenario = scenario;
    name = config.groupConfig().errorPrefix() + "rank " + process.machine;
    random = process.network.random;
    block = checker.newBlock();
    Compression compression = Compression.parse(scenario.workload().spec());
    Optional<LocalSpec> local = LocalSpec.of(compression);
    simModel =
        local.<SimModel>map(spec -> new SimLocalModel(spec, kernels)).orElseGet(SimSyncModel::new);
    sharedState = simModel.sharedState();
    reducer =
        reducers.open(
            "model",
            Layout.flat(SimSyncModel.LENGTH),
            local.map(LocalSpec::deltaCompression).orElse(compression),
            process.machine,
            scenario.size());
    reducer.setSaveVote(retention);
    staleGradients = new FreshGradientInvariant(sharedState, scenario.hasPlainReducer());
    if (!scenario.hasPlainReducer()) {
      reducer.attachModel(sharedState);
    }
    context =
        CallContext.uncompressed(process.machine, scenario.size(), kernels)
            .withCompression(Compression.parse(scenario.workload().sumSpec()));
    HostPort address = new HostPort("m" + process.machine, port);
    HostPort relayAddress = new HostPort(address.host(), -port);
    protocol =
        new GroupProtocol(
            config.withSite(scenario.workload().siteOf(process.machine)),
            process,
            reducers,
            (self, founder, listener) -> {
              if (scenario.behindNat().size() > 1) {
                process.network.registerAtRelay(self.incarnation(), relayAddress);
              }
              return CoordinatorClient.factory(config, process).join(self, founder, listener);
            },
            process.machine,
            address);
    sendReceive = new SendReceiveWorkload(protocol, context, scenario);
    process.network.listen(relayAddress, process, protocol::accepted);
    if (!scenario.behindNat().contains(process.machine)) {
      process.network.listen(address, process, protocol::accepted);
    }
    pending =
        new PendingTask<>(
            protocol.join(), membershipView -> await(protocol.catchUp(), done -> compute()));
  }

  private <T> void await(ProtocolTask<T> task, Consumer<T> next) {
    pending = new PendingTask<>(task, next);
  }

  /** Whether this worker is a member that holds the group's state. */
  boolean isActiveMember() {
    return process.isAlive() && !stopped && protocol.isActiveMember() && !joining && !departing;
  }

  /**
   * Whether this worker is running, and is a member of the group or a joiner that the coordinator
   * has admitted.
   */
  boolean isAdmitted() {
    return process.isAlive() && !stopped && protocol.latestView() != null;
  }

  /** Whether this worker has finished the job's last round. */
  boolean isFinishing() {
    return finishing;
  }

  boolean isStopped() {
    return stopped;
  }

  /** Makes this worker leave or close before its next call. */
  void requestDeparture(JobScenario.Fault how) {
    departureFault = how;
  }

  @Override
  public void tick() {
    processEvents();
  }

  @Override
  public void processEvents() {
    try {
      for (boolean more = !stopped; more; ) {
        protocol.advance();
        joining |=
            !protocol.isActiveMember()
                && protocol.latestView() != null
                && !requireNonNull(protocol.latestView()).ranks().contains(process.machine);
        PendingTask<?> before = pending;
        if (before != null) {
          before.poll(this);
        }
        more =
            !stopped
                && process.isAlive()
                && pending != null
                && (!pending.equals(before) || protocol.isBusy());
      }
    } catch (GroupLostException e) {
      protocol.abort(false, ErrorText.reason(e));
      supervisor.onResidualsLost();
      stop(false, e.getMessage());
    } catch (MismatchException e) {
      InvariantViolation.check(
          staleGradients.lacksWeights(), () -> "a worker was refused: " + e.getMessage());
      process.network.scheduler.log(name + " is refused for its stale weights");
      protocol.abort(true, ErrorText.reason(e));
      supervisor.onResidualsLost();
      stop(false, null);
    }
  }

  private void compute() {
    process.schedule(
        random.nextLong(scenario.computeNs()),
        () -> {
          if (!process.isAlive() || stopped) {
            return;
          }
          long round = lastOutcome == null ? 0 : lastOutcome.round() + 1;
          if (round >= scenario.rounds() || departureFault != null) {
            boolean complete = round >= scenario.rounds();
            if (supervisor.mayDepart(this, complete ? null : departureFault)) {
              depart(complete);
            } else {
              process.schedule(GroupProtocol.TICK_NS, this::compute);
            }
          } else if (scenario.workload().isSumRound(round) && !skippedSum) {
            runSum();
          } else {
            runReduction();
          }
        });
  }

  private void runSum() {
    float[] input = new float[scenario.workload().sumLength()];
    int token = checker.newToken(process.machine);
    InvariantChecker.fillInput(input, process.machine, token, scenario.size());
    CollectiveSum collectiveSum = new CollectiveSum(scenario.workload().sum(), context, input);
    runRound(
        collectiveSum.call,
        scenario.workload().joinsAtSums(),
        () -> {},
        (result, round) -> {
          float[] data = collectiveSum.sum();
          InvariantViolation.check(
              !round.contributors().contains(process.machine) || data[process.machine] == token,
              () -> "a sum holds an old input");
          return outcome(result, round, data, List.of(), checker.checkSum(data, round));
        });
  }

  private void runReduction() {
    float[] values = new float[InvariantChecker.BLOCK_LENGTH];
    for (int i = 0; i < values.length; i++) {
      values[i] = 1 + random.nextInt(9);
    }
    int contributed = simModel.prepare(block, values, reducer.state());
    staleGradients.onGradientComputed();
    CollectiveOp<Round> step = reducer.step(sharedState.gradient(), 1, 1, call -> call);
    runRound(
        reducers.staleWeightGuard().guardReduce(reducer.name(), 1, step),
        true,
        () -> {
          staleGradients.checkContribution();
          checker.recordContribution(block, contributed);
        },
        (result, round) -> {
          simModel.applyResult(round);
          checker.checkpoints.save(
              process.machine, retention, reducer.state().steps(), result.ranks());
          if (round.joined().contains(process.machine)) {
            fetchWeights();
          }
          float[] mean = InvariantChecker.values(sharedState.gradient());
          return outcome(
              result,
              round,
              mean,
              InvariantChecker.sumByBlock(mean, round.contributors().size()),
              List.of());
        });
  }

  /**
   * Simulates the program's own way to fetch the weights, which a joiner needs with a plain
   * reducer.
   */
  private void fetchWeights() {
    if (scenario.hasPlainReducer() && supervisor.skipsWeights(this)) {
      staleGradients.onWeightsSkipped();
    } else {
      staleGradients.onWeightsFetched();
      reducers.staleWeightGuard().markCurrent(reducer.name());
    }
  }

  private InvariantChecker.RoundOutcome outcome(
      RoundResult result, Round round, float[] data, List<Double> delivered, List<Integer> tokens) {
    return new InvariantChecker.RoundOutcome(
        round.number(),
        result.ranks(),
        round.contributors(),
        round.joined(),
        31 * staleGradients.commonChecksum() + Arrays.hashCode(data),
        delivered,
        tokens);
  }

  private void runRound(
      CollectiveOp<Round> collective,
      boolean isJoinPoint,
      Runnable onContribution,
      BiFunction<RoundResult, Round, InvariantChecker.RoundOutcome> read) {
    PendingCall pendingCall =
        new PendingCall() {
          @Override
          public CallSignature joinPoint() {
            return collective.joinPoint();
          }

          @Override
          public RoundInput prepare(boolean stale) {
            RoundInput roundInput = collective.prepare(stale);
            if (roundInput.contribution().contributes()) {
              onContribution.run();
            }
            return roundInput;
          }
        };
    Consumer<RoundResult> finish =
        result ->
            onRoundFinished(read.apply(result, collective.finish(result, 0)), result, isJoinPoint);
    if (isJoinPoint) {
      await(protocol.runAtJoinPoint(pendingCall), finish);
    } else {
      await(
          protocol.runIfMember(pendingCall),
          result -> result.ifPresentOrElse(finish, this::skipSum));
    }
  }

  private void skipSum() {
    skippedSum = true;
    compute();
  }

  private void onRoundFinished(
      InvariantChecker.RoundOutcome outcome, RoundResult result, boolean isJoinPoint) {
    int view = result.view();
    InvariantChecker.RoundOutcome before = lastOutcome;
    checker.recordResult(outcome, view);
    boolean joined = result.joinedRanks().contains(process.machine);
    InvariantViolation.check(
        outcome.joined().contains(process.machine)
                != outcome.contributors().contains(process.machine)
            || (scenario.hasPlainReducer() && joined && !outcome.tokens().isEmpty()),
        () -> "a member was left out, or a joiner's stale tensor was not");
    if (!joined) {
      InvariantViolation.check(
          outcome.round() == (before == null ? 0 : before.round() + 1),
          () -> "a member skipped to round " + outcome.round());
      commitLastOutcome();
    } else {
      process.network.scheduler.log(name + " joins in round " + outcome.round());
      block = checker.newBlock();
    }
    joining = false;
    skippedSum = false;
    lastOutcome = outcome;
    lastView = view;
    ProtocolTask<Boolean> transfers = sendReceive.startAfter(result, isJoinPoint);
    if (transfers != null) {
      await(transfers, done -> saveOrCompute());
    } else {
      saveOrCompute();
    }
  }

  private void saveOrCompute() {
    if (random.nextInt(8) == 0) {
      process.schedule(random.nextLong(scenario.computeNs()), this::save);
    } else {
      compute();
    }
  }

  private void commitLastOutcome() {
    if (lastOutcome != null) {
      checker.commit(lastOutcome);
    }
  }

  private void save() {
    boolean evicted = checker.hasContinuedWithout(process.machine, lastView);
    await(
        protocol.confirmLastRound(),
        confirmed -> {
          InvariantViolation.check(
              !(confirmed && evicted), () -> "an evicted worker may write a checkpoint");
          if (confirmed) {
            commitLastOutcome();
          }
          compute();
        });
  }

  private void depart(boolean complete) {
    departing = !complete;
    finishing = complete;
    boolean handsOverResiduals = !complete && departureFault == JobScenario.Fault.LEAVE;
    await(
        protocol.leave(handsOverResiduals),
        outcome -> {
          process.network.scheduler.log(name + " departs: " + outcome);
          boolean clean = outcome != LeaveProtocol.Outcome.EVICTED;
          if (clean) {
            commitLastOutcome();
          }
          if (complete && clean) {
            checker.recordFinalResiduals(block, ResidualSums.byBlock(reducers, kernels));
          } else if (outcome != LeaveProtocol.Outcome.HANDED_OVER) {
            supervisor.onResidualsLost();
          }
          protocol.close();
          stop(complete && clean, null);
        });
  }

  @Override
  public void onKilled() {
    protocol.close();
    supervisor.onResidualsLost();
    stop(false, null);
  }

  private void stop(boolean complete, @Nullable String error) {
    if (!stopped) {
      stopped = true;
      reducers.closeAll();
      kernels.close();
      supervisor.onStopped(this, complete, process.isAlive() ? error : null);
    }
  }

  /** Describes what this worker is waiting for. */
  @Override
  public String toString() {
    return "rank "
        + process.machine
        + ": "
        + (pending == null ? "computing" : pending.task.errorPrefix() + protocol.describeWait());
  }
}
