package io.gradwire.testkit.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.LocalSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.call.Caller;
import io.gradwire.internal.call.Collective;
import io.gradwire.internal.call.Reduction;
import io.gradwire.internal.call.Reductions;
import io.gradwire.internal.call.SharedModel;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Operation;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.membership.Charter;
import io.gradwire.internal.membership.CoordinatorClient;
import io.gradwire.internal.protocol.Departure;
import io.gradwire.internal.protocol.Participant;
import io.gradwire.internal.protocol.Request;
import io.gradwire.internal.protocol.Task;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.testkit.internal.world.Host;
import io.gradwire.testkit.internal.world.Violation;
import io.gradwire.training.internal.checkpoint.CheckpointRetention;
import io.gradwire.transport.internal.Addresses;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.SplittableRandom;
import java.util.function.BiFunction;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** The program of a simulated worker. It joins, runs reductions and sums until the job's last round, sometimes saves, and closes. */
final class Trainee implements Host.Program {
  /** Receives a worker's events and makes its decisions: the job does so for the world, and a {@link Wing} for a sub-group. */
  interface Supervisor {
    /** Reports that a worker has stopped. {@code complete} is true if it did so cleanly after the job's last round. */
    void stopped(Trainee worker, boolean complete, @Nullable String error);

    /** Reports that some residuals are lost, in a way that the library's promises allow. */
    void residualsLost();

    /** Whether a joiner with a plain reducer should continue without fetching the weights. */
    default boolean skipsWeights(Trainee worker) {
      return false;
    }

    /** Whether a worker may depart now. {@code how} is the way in which it departs early, or null after the last round. */
    default boolean mayDepart(Trainee worker, Scenario.@Nullable Fault how) {
      return true;
    }
  }

  private record Wait<T>(Task<T> task, Consumer<T> next) {
    void poll(Trainee owner) {
      T outcome = task.poll();
      if (outcome != null) {
        owner.wait = null;
        // The process may have been killed in the middle of a send.
        if (owner.host.isAlive()) {
          next.accept(outcome);
        }
      }
    }
  }

  private static final KernelChoice SCALAR = new KernelChoice("scalar", 1);

  final Host host;
  private final String name;
  private final Scenario scenario;
  private final SplittableRandom random;
  private final Judge judge;
  private final Supervisor supervisor;
  private final Reductions reductions = new Reductions(SCALAR);
  private final Kernels kernels = SCALAR.open();
  private final Toy toy;
  private final SharedModel model;
  private final Reduction reduction;
  private final FreshnessCheck freshness;
  private final CheckpointRetention retention = new CheckpointRetention();
  private final Caller caller;
  private final Participant participant;
  private final Ring ring;
  private @Nullable Wait<?> wait;
  private Judge.@Nullable Outcome last;
  private int lastView;
  private int block;
  private boolean entering;
  private boolean departing;
  private boolean finishing;
  private boolean stopped;
  private Scenario.@Nullable Fault farewell;

  Trainee(
      Host host, int port, Scenario scenario, Charter charter, Judge judge, Supervisor supervisor) {
    this.host = host;
    this.judge = judge;
    this.supervisor = supervisor;
    this.scenario = scenario;
    name = charter.terms().heading() + "rank " + host.machine;
    random = host.fabric.random;
    block = judge.newBlock();
    Compression compression = Compression.parse(scenario.work().spec());
    Optional<LocalSpec> local = LocalSpec.of(compression);
    toy = local.<Toy>map(spec -> new DriftingModel(spec, kernels)).orElseGet(ToyModel::new);
    model = toy.shared();
    reduction =
        reductions.open(
            "model",
            Layout.flat(ToyModel.LENGTH),
            local.map(LocalSpec::changes).orElse(compression),
            host.machine,
            scenario.size());
    reduction.countSaves(retention);
    freshness = new FreshnessCheck(model, scenario.hasPlainReducer());
    if (!scenario.hasPlainReducer()) {
      reduction.share(model);
    }
    caller =
        Caller.of(host.machine, scenario.size(), kernels)
            .with(Compression.parse(scenario.work().sumSpec()));
    Endpoint address = new Endpoint("m" + host.machine, port);
    Endpoint hidden = new Endpoint(address.host(), -port);
    participant =
        new Participant(
            charter.at(scenario.work().siteOf(host.machine)),
            host,
            reductions,
            (self, founder, listener) -> {
              if (scenario.behindNat().size() > 1) {
                host.fabric.register(self.incarnation(), hidden);
              }
              return CoordinatorClient.authority(charter, host).apply(self, founder, listener);
            },
            host.machine,
            address);
    ring = new Ring(participant, caller, scenario.work().notes());
    host.fabric.listen(hidden, host, participant::accepted);
    if (!scenario.behindNat().contains(host.machine)) {
      host.fabric.listen(address, host, participant::accepted);
    }
    wait =
        new Wait<>(participant.join(), roster -> await(participant.catchUp(), done -> compute()));
  }

  private <T> void await(Task<T> task, Consumer<T> next) {
    wait = new Wait<>(task, next);
  }

  /** Whether this worker is a member that holds the group's state. */
  boolean isVeteran() {
    return host.isAlive() && !stopped && participant.isIn() && !entering && !departing;
  }

  /** Whether this worker is running, and is a member of the group or a joiner that the coordinator has admitted. */
  boolean hasArrived() {
    return host.isAlive() && !stopped && participant.roster() != null;
  }

  /** Whether this worker has finished the job's last round. */
  boolean isFinishing() {
    return finishing;
  }

  boolean isStopped() {
    return stopped;
  }

  /** Makes this worker leave or close before its next call. */
  void quit(Scenario.Fault how) {
    farewell = how;
  }

  @Override
  public void tick() {
    react();
  }

  @Override
  public void react() {
    try {
      for (boolean more = !stopped; more; ) {
        participant.advance();
        entering |=
            !participant.isIn()
                && participant.roster() != null
                && !requireNonNull(participant.roster()).ranks().contains(host.machine);
        Wait<?> before = wait;
        if (before != null) {
          before.poll(this);
        }
        more =
            !stopped
                && host.isAlive()
                && wait != null
                && (!wait.equals(before) || participant.isBusy());
      }
    } catch (GroupLostException e) {
      participant.abort(false, Addresses.reason(e));
      supervisor.residualsLost();
      stop(false, e.getMessage());
    } catch (MismatchException e) {
      Violation.unless(freshness.lacksWeights(), () -> "a worker was refused: " + e.getMessage());
      host.fabric.timeline.note(name + " is refused for its stale weights");
      participant.abort(true, Addresses.reason(e));
      supervisor.residualsLost();
      stop(false, null);
    }
  }

  private void compute() {
    host.later(
        random.nextLong(scenario.computeNs()),
        () -> {
          if (!host.isAlive() || stopped) {
            return;
          }
          long round = last == null ? 0 : last.round() + 1;
          if (round >= scenario.rounds() || farewell != null) {
            boolean complete = round >= scenario.rounds();
            if (supervisor.mayDepart(this, complete ? null : farewell)) {
              depart(complete);
            } else {
              host.later(Participant.TICK_NS, this::compute);
            }
          } else if (scenario.work().isSum(round)) {
            sum();
          } else {
            reduce();
          }
        });
  }

  private void sum() {
    float[] input = new float[scenario.work().sumLength()];
    int token = judge.newToken(host.machine);
    Judge.fill(input, host.machine, token, scenario.size());
    Summing summing = new Summing(scenario.work().sum(), caller, input);
    call(
        summing.call,
        () -> {},
        (result, round) -> {
          float[] data = summing.sum();
          Violation.unless(
              !round.contributors().contains(host.machine) || data[host.machine] == token,
              () -> "a sum holds an old input");
          return outcome(result, round, data, List.of(), judge.readSum(data, round));
        });
  }

  private void reduce() {
    float[] values = new float[Judge.BLOCK];
    for (int i = 0; i < values.length; i++) {
      values[i] = 1 + random.nextInt(9);
    }
    int given = toy.prepare(block, values, reduction.state());
    freshness.computedGradient();
    Collective<Round> step = reduction.step(model.gradient(), 1, 1, call -> call);
    call(
        reductions.staleWeights().guardReduce(reduction.name(), 1, step),
        () -> {
          freshness.contributed();
          judge.gave(block, given);
        },
        (result, round) -> {
          toy.finished(round);
          judge.checkpoints.save(
              host.machine, retention, reduction.state().steps(), result.ranks());
          if (round.joined().contains(host.machine)) {
            fetchWeights();
          }
          float[] mean = Judge.values(model.gradient());
          return outcome(
              result, round, mean, Judge.byBlock(mean, round.contributors().size()), List.of());
        });
  }

  /** Simulates the program's own way to fetch the weights, which a joiner needs with a plain reducer. */
  private void fetchWeights() {
    if (scenario.hasPlainReducer() && supervisor.skipsWeights(this)) {
      freshness.skippedWeights();
    } else {
      freshness.fetchedWeights();
      reductions.staleWeights().markCurrent(reduction.name());
    }
  }

  private Judge.Outcome outcome(
      Result result, Round round, float[] data, List<Double> delivered, List<Integer> tokens) {
    return new Judge.Outcome(
        round.number(),
        result.ranks(),
        round.contributors(),
        round.joined(),
        31 * freshness.commonChecksum() + Arrays.hashCode(data),
        delivered,
        tokens);
  }

  private void call(
      Collective<Round> collective,
      Runnable onContribution,
      BiFunction<Result, Round, Judge.Outcome> read) {
    Request request =
        new Request() {
          @Override
          public Call door() {
            return collective.door();
          }

          @Override
          public Operation prepare(boolean stale) {
            Operation operation = collective.prepare(stale);
            if (operation.offer().contributes()) {
              onContribution.run();
            }
            return operation;
          }
        };
    await(
        participant.run(request),
        result -> finished(read.apply(result, collective.finish(result, 0)), result));
  }

  private void finished(Judge.Outcome outcome, Result result) {
    int view = result.view();
    Judge.Outcome before = last;
    judge.finished(outcome, view);
    boolean entered = result.joined().contains(host.machine);
    Violation.unless(
        outcome.joined().contains(host.machine) != outcome.contributors().contains(host.machine)
            || (scenario.hasPlainReducer() && entered && !outcome.tokens().isEmpty()),
        () -> "a member was left out, or a joiner's stale tensor was not");
    if (!entered) {
      Violation.unless(
          outcome.round() == (before == null ? 0 : before.round() + 1),
          () -> "a member skipped to round " + outcome.round());
      bindLast();
    } else {
      host.fabric.timeline.note(name + " joins in round " + outcome.round());
      block = judge.newBlock();
    }
    entering = false;
    last = outcome;
    lastView = view;
    Task<Boolean> notes = ring.after(result);
    if (notes != null) {
      await(notes, came -> goOn());
    } else {
      goOn();
    }
  }

  private void goOn() {
    if (random.nextInt(8) == 0) {
      host.later(random.nextLong(scenario.computeNs()), this::save);
    } else {
      compute();
    }
  }

  private void bindLast() {
    if (last != null) {
      judge.bind(last);
    }
  }

  private void save() {
    boolean out = judge.wentOnWithout(host.machine, lastView);
    await(
        participant.confirm(),
        confirmed -> {
          Violation.unless(!(confirmed && out), () -> "an evicted worker may write a checkpoint");
          if (confirmed) {
            bindLast();
          }
          compute();
        });
  }

  private void depart(boolean complete) {
    departing = !complete;
    finishing = complete;
    boolean bequeaths = !complete && farewell == Scenario.Fault.LEAVE;
    await(
        participant.leave(bequeaths),
        outcome -> {
          host.fabric.timeline.note(name + " departs: " + outcome);
          boolean inOrder = outcome != Departure.Outcome.EVICTED;
          if (inOrder) {
            bindLast();
          }
          if (complete && inOrder) {
            judge.ended(block, ResidualSums.byBlock(reductions, kernels));
          } else if (outcome != Departure.Outcome.HANDED_OVER) {
            supervisor.residualsLost();
          }
          participant.close();
          stop(complete && inOrder, null);
        });
  }

  @Override
  public void died() {
    participant.close();
    supervisor.residualsLost();
    stop(false, null);
  }

  private void stop(boolean complete, @Nullable String error) {
    if (!stopped) {
      stopped = true;
      reductions.closeAll();
      kernels.close();
      supervisor.stopped(this, complete, host.isAlive() ? error : null);
    }
  }

  /** Describes what this worker is waiting for. */
  @Override
  public String toString() {
    return "rank "
        + host.machine
        + ": "
        + (wait == null ? "computing" : wait.task.heading() + participant.awaited());
  }
}
