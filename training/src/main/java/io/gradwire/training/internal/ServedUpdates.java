package io.gradwire.training.internal;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Gateway;
import io.gradwire.server.internal.client.Pushed;
import io.gradwire.server.internal.client.Session;
import io.gradwire.server.internal.terms.Rule;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Want;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import java.util.Optional;
import java.util.SortedMap;
import java.util.function.BooleanSupplier;
import java.util.function.UnaryOperator;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Synchronous training through parameter servers: the servers average each round's gradients, and every rank runs the full optimizer. */
final class ServedUpdates implements Updates {

  private static final Logger LOG = LoggerFactory.getLogger(ServedUpdates.class);

  /** How often in a row the servers may drop a worker before it gives up. A worker that joins just as an epoch ends is dropped about twice. */
  private static final int MAX_DROPS = 16;

  private final ServedModel served;
  private final Snapshots snapshots;
  private final ModelState model;
  private final Checkpoints checkpoints;
  private final int minMembers;
  private final boolean elastic;
  private Reply.Errand errand = Reply.Errand.NONE;
  private boolean joining = true;

  /** The changed hyperparameters as of this worker's last round. */
  private byte[] announced = new byte[0];

  private long optimizerHash;

  ServedUpdates(
      Gateway gateway, ModelState model, Compression compression, Accumulator accumulator) {
    this.model = model;
    minMembers = gateway.settings().minMembers();
    elastic = gateway.settings().isElastic();
    served = new ServedModel(gateway, model, compression, Rule.parse("mean"), null);
    snapshots = new Snapshots(served, model, compression.name().equals("none"));
    WholeFiles.Residuals residuals =
        served.residuals(() -> served.handle().call("save", Session::isAwaited), this::restart);
    checkpoints =
        new Checkpoints(
            served,
            new WholeFiles(served, model, accumulator, residuals, WholeFiles.Bond.SAME_STATE),
            model);
  }

  @Override
  public void start() {
    boolean started = false;
    while (!started) {
      started = (served.found() && asMember(this::found).isPresent()) || snapshots.fetch();
    }
    if (joining) {
      LOG.info("Rank {} has the running group's model as of step {}", served.rank(), model.step());
    }
  }

  private boolean found() {
    restart(EqualStart.run(served, model, true, 0));
    return true;
  }

  private void restart(long steps) {
    served.reset(null, steps);
    snapshots.levelAt(Want.NONE, steps);
  }

  /** Runs calls that a joiner cannot replay. Returns empty if this worker is dropped meanwhile. */
  private Optional<Boolean> asMember(BooleanSupplier calls) {
    errand = Reply.Errand.NONE;
    try {
      boolean result = calls.getAsBoolean();
      level();
      return Optional.of(result);
    } catch (ServedModel.Dropped e) {
      snapshots.forget();
      joining = true;
      return Optional.empty();
    } catch (CheckpointException | UncheckedIOException e) {
      // All members have failed together, so the group continues.
      level();
      throw e;
    }
  }

  private void level() {
    snapshots.levelAt(served.handle().with("attach", Session::clock), snapshots.steps());
    joining = false;
  }

  @Override
  public boolean isJoining() {
    return joining;
  }

  /** Catches up with the group and becomes a member again. Returns whether the model has changed. */
  private boolean rejoin() {
    long before = snapshots.version();
    while (!snapshots.enter()) {
      before = Want.NONE;
      snapshots.forget();
      if (!snapshots.fetch()) {
        throw new GroupLostException(
            String.format(
                Locale.ROOT,
                "rank %d has missed more rounds than the servers keep, and no other worker is left"
                    + " to give it the model; restart it from a checkpoint",
                served.rank()));
      }
    }
    served.withEncoder(encoder -> encoder.restart(snapshots.steps()));
    announced = new byte[0];
    model.beginBatch();
    return snapshots.version() != before;
  }

  /** Updates the membership and version from a push's result. Returns whether this worker was in the round. */
  private boolean took(Pushed pushed) {
    joining = !served.tookPartIn(pushed);
    errand = joining ? Reply.Errand.NONE : pushed.errand();
    if (joining) {
      return false;
    }
    snapshots.levelAt(pushed.version(), pushed.updates());
    if (served.members().size() < minMembers) {
      throw new GroupLostException(
          String.format(
              Locale.ROOT,
              "only ranks %s are left at the parameter servers, and GRADWIRE_MIN_MEMBERS is %d;"
                  + " restart the job, or lower that",
              served.members(),
              minMembers));
    }
    return true;
  }

  /** The encoded hyperparameters if they have changed since the last round and the job is elastic, and otherwise an empty array. */
  private byte[] newHyperparameters() {
    byte[] changes = elastic ? model.hyperparameters().changes() : announced;
    if (Arrays.equals(changes, announced)) {
      return new byte[0];
    }
    optimizerHash = model.describe().signature();
    return changes;
  }

  /** A worker that joins just after a change of hyperparameters mismatches on this hash, is dropped, and so replays the change. */
  private Call sameOptimizer(Call call) {
    return call.with(
        String.format(Locale.ROOT, "an optimizer with the hash %016x", optimizerHash),
        "change learning rates on all ranks alike");
  }

  @Override
  public Round reduce(double examples) {
    snapshots.donate(errand);
    boolean stale = false;
    for (int drops = 1; ; drops++) {
      stale |= joining && rejoin();
      boolean enters = joining;
      byte[] changes = newHyperparameters();
      byte[] remark =
          new Remark(
                  Remark.Occasion.REDUCE,
                  checkpoints.vote().cast() && !enters,
                  model.position(),
                  changes)
              .encode();
      Pushed pushed =
          served.reduce(
              sameOptimizer(model.place(Call.of("reduce"))),
              remark,
              stale ? null : model.gradient(),
              examples,
              model.gradient());
      if (took(pushed)) {
        countSaves(pushed, enters);
        announced = changes.length > 0 ? changes : announced;
        return pushed;
      }
      String reason = Objects.requireNonNullElse(pushed.dropped(), "");
      if (drops == MAX_DROPS) {
        throw reason.isEmpty()
            ? new GroupLostException(
                String.format(
                    Locale.ROOT,
                    "rank %d has been dropped by the parameter servers %d times in a row; check its"
                        + " link, or raise their peer timeout",
                    served.rank(),
                    drops))
            : new MismatchException(
                String.format(
                    Locale.ROOT,
                    "rank %d cannot join, since a server %s; run the same program on every rank",
                    served.rank(),
                    reason));
      } else if (drops % 4 == 0) {
        snapshots.forget();
      }
      stale = true;
    }
  }

  private void countSaves(Pushed round, boolean enters) {
    // The servers omit an annotation that equals the first.
    byte[] first = round.notes().values().iterator().next();
    List<Remark> remarks =
        round.notes().entrySet().stream()
            .filter(note -> !enters && !round.joined().contains(note.getKey()))
            .map(note -> Remark.decode(note.getValue().length == 0 ? first : note.getValue()))
            .toList();
    int savers = (int) remarks.stream().filter(Remark::hasSaved).count();
    checkpoints.vote().counted(savers, remarks.size() - savers);
  }

  @Override
  public Optional<SortedMap<Integer, byte[]>> meet(
      Call door, UnaryOperator<Call> more, byte[] note) {
    snapshots.donate(errand);
    Pushed met =
        served.meet(
            more.apply(door), new Remark(Remark.Occasion.SYNC, model.position(), note).encode());
    return took(met) ? Optional.of(Remark.notesIn(met)) : Optional.empty();
  }

  @Override
  public boolean endsTogether() {
    return false;
  }

  @Override
  public void save(Path folder) {
    if (joining || !checkpoints.save(folder, model.step())) {
      LOG.warn(
          "Not writing to {}, since rank {} has yet to join or rejoin the group",
          folder,
          served.rank());
    }
  }

  @Override
  public boolean load(Path folder, boolean resumes) {
    if (joining) {
      checkpoints.loadAsJoiner(
          folder,
          resumes,
          model.step(),
          (reason, step) -> served.stopGroup(Long.MAX_VALUE, reason));
      return true;
    }
    return asMember(() -> checkpoints.load(folder, resumes)).orElse(true);
  }

  @Override
  public void close() {
    checkpoints.close();
    served.close();
    snapshots.close();
  }
}
