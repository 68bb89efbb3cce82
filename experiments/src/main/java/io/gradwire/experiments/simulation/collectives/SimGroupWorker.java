package io.gradwire.experiments.simulation.collectives;

import static io.gradwire.experiments.invariants.InvariantViolation.check;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.experiments.simulation.world.SimFault;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.membership.CoordinatorClient;
import io.gradwire.internal.membership.CoordinatorDirectory;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.protocol.LeaveProtocol;
import io.gradwire.internal.protocol.MemberStateMachine;
import io.gradwire.internal.protocol.ProtocolTask;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.Transport;
import java.util.SplittableRandom;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * The program of a simulated worker. It joins, runs reductions and sums until the job's last round,
 * sometimes saves, and closes.
 */
final class SimGroupWorker {
  /**
   * Receives a worker's events and makes its decisions: the job does so for the world, and a {@link
   * SimSubgroup} for a sub-group.
   */
  interface Supervisor {
    /**
     * Reports that a worker has stopped. {@code complete} is true if it did so cleanly after the
     * job's last round.
     */
    void onStopped(SimGroupWorker worker, boolean complete, @Nullable String error);

    CoordinatorDirectory directoryOf(SimProcess process);

    /** Returns the acceptor for the worker's port, given that of its links. */
    default Transport.Acceptor route(SimProcess process, Transport.Acceptor links) {
      return links;
    }

    /** Whether a joiner with a plain reducer should continue without fetching the weights. */
    default boolean skipsWeights(SimProcess joiner) {
      return false;
    }

    /**
     * Whether a worker may depart now. {@code how} is the way in which it departs early, or null
     * after the last round.
     */
    default boolean mayDepart(SimGroupWorker worker, @Nullable SimFault how) {
      return true;
    }
  }

  private record PendingTask<T>(ProtocolTask<T> task, Consumer<T> next) {
    void poll(SimGroupWorker owner) {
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

  final SimProcess process;
  final int port;
  private final CollectivesScenario scenario;
  private final SplittableRandom random;
  private final SimGroupChecker group;
  private final Supervisor supervisor;
  private final SimWorkerCalls calls;
  private final MemberStateMachine protocol;
  private final SimSendReceiveWorkload sendReceive;
  private @Nullable PendingTask<?> pending;
  private int lastView;
  private boolean joining;

  /** Whether this worker has skipped a sum after an eviction, and so reduces next. */
  private boolean skippedSum;

  private boolean departing;
  private boolean finishing;
  private boolean stopped;
  private @Nullable SimFault departureFault;

  SimGroupWorker(
      SimProcess process,
      int port,
      CollectivesScenario scenario,
      SimGroupChecker group,
      Supervisor supervisor) {
    this.process = process;
    this.port = port;
    this.scenario = scenario;
    this.group = group;
    this.supervisor = supervisor;
    random = process.network.random;
    group.workers.add(this);
    calls =
        new SimWorkerCalls(
            process, scenario.workload(), group, () -> supervisor.skipsWeights(process));
    ProtocolConfig config = group.config;
    HostPort address = new HostPort("m" + process.machine, port);
    HostPort relayAddress = new HostPort(address.host(), -port);
    protocol =
        new MemberStateMachine(
            config.withSite(scenario.workload().siteOf(process.machine)),
            process,
            calls.reducers,
            (self, founder, listener) -> {
              if (scenario.behindNat().size() > 1) {
                process.network.registerAtRelay(self.incarnation(), relayAddress);
              }
              return CoordinatorClient.factory(config, process, supervisor.directoryOf(process), 0)
                  .join(self, founder, listener);
            },
            process.machine,
            address);
    sendReceive =
        new SimSendReceiveWorkload(
            protocol, calls.context, scenario.workload().transfers(), group.isElastic());
    Transport.Acceptor acceptor = supervisor.route(process, protocol::accepted);
    process.network.listen(relayAddress, process, acceptor);
    if (!scenario.behindNat().contains(process.machine)) {
      process.network.listen(address, process, acceptor);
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

  boolean isIn(MembershipView view) {
    return view.ranks().contains(process.machine);
  }

  boolean isStopped() {
    return stopped;
  }

  /** Makes this worker leave or close before its next call. */
  void requestDeparture(SimFault how) {
    departureFault = how;
  }

  void processEvents() {
    try {
      for (boolean more = !stopped; more; ) {
        protocol.advance();
        MembershipView latest = protocol.latestView();
        joining |= !protocol.isActiveMember() && latest != null && !isIn(latest);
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
      group.allowResidualLoss();
      stop(false, e.getMessage());
    } catch (MismatchException e) {
      if (ErrorText.reason(e).contains("an earlier run of this job may")) {
        protocol.close();
        stop(false, e.getMessage());
        return;
      }
      check(calls.lacksWeights(), "a worker was refused: %s", e.getMessage());
      group.log("rank " + process.machine + " is refused for its stale weights");
      protocol.abort(true, ErrorText.reason(e));
      group.allowResidualLoss();
      stop(false, null);
    }
  }

  private void compute() {
    process.schedule(random.nextLong(scenario.computeNs()), this::makeNextCall);
  }

  private void makeNextCall() {
    if (!process.isAlive() || stopped) {
      return;
    }
    boolean complete = calls.nextRound() >= group.roundCount;
    if (!complete && departureFault == null) {
      boolean sums = scenario.workload().isSumRound(calls.nextRound()) && !skippedSum;
      run(sums ? calls.newSum() : calls.newReduction());
    } else if (supervisor.mayDepart(this, complete ? null : departureFault)) {
      depart(complete);
    } else {
      process.schedule(MemberStateMachine.TICK_NS, this::compute);
    }
  }

  private void run(SimWorkerCalls.Call call) {
    Consumer<RoundResult> finish = result -> onRoundFinished(call, result);
    if (call.isJoinPoint()) {
      await(protocol.runAtJoinPoint(call), finish);
    } else {
      await(protocol.runIfMember(call), result -> result.ifPresentOrElse(finish, this::skipSum));
    }
  }

  private void skipSum() {
    skippedSum = true;
    compute();
  }

  private void onRoundFinished(SimWorkerCalls.Call call, RoundResult result) {
    call.finish(result);
    joining = false;
    skippedSum = false;
    lastView = result.view();
    ProtocolTask<Boolean> transfers = sendReceive.startAfter(result, call.isJoinPoint());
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

  private void save() {
    boolean evicted = group.hasContinuedWithout(process.machine, lastView);
    await(
        protocol.confirmLastRound(),
        confirmed -> {
          check(!(confirmed && evicted), "an evicted worker may write a checkpoint");
          if (confirmed) {
            calls.confirmLastRound();
          }
          compute();
        });
  }

  private void depart(boolean complete) {
    departing = !complete;
    finishing = complete;
    boolean handsOverResiduals = !complete && departureFault == SimFault.LEAVE;
    await(
        protocol.leave(handsOverResiduals),
        outcome -> {
          group.log("rank " + process.machine + " departs: " + outcome);
          boolean clean = outcome != LeaveProtocol.Outcome.EVICTED;
          if (clean) {
            calls.confirmLastRound();
          }
          if (complete && clean) {
            calls.recordFinalResiduals();
          } else if (outcome != LeaveProtocol.Outcome.HANDED_OVER) {
            group.allowResidualLoss();
          }
          protocol.close();
          stop(complete && clean, null);
        });
  }

  void onKilled() {
    protocol.close();
    group.allowResidualLoss();
    stop(false, null);
  }

  private void stop(boolean complete, @Nullable String error) {
    if (!stopped) {
      stopped = true;
      calls.close();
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
