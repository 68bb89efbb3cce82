package io.gradwire.server.internal.serve;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.internal.wire.Network;
import io.gradwire.server.internal.state.Ledger;
import io.gradwire.server.internal.state.Roll;
import io.gradwire.server.internal.state.Row;
import io.gradwire.server.internal.terms.Range;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Request;
import io.gradwire.transport.internal.Ending;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Serves one server's range of one tensor: it tracks the clients that have the tensor open and their membership, and dispatches their requests. The data is in a {@link Ledger}. */
final class Shard {
  private static final Logger LOG = LoggerFactory.getLogger(Shard.class);

  /** After a request has been pending this long, its client is told what it is waiting for. */
  private static final long NOTICE_NS = 200_000_000;

  private final Ledger ledger;
  private final Roll roll;
  private final Network network;
  private final Limits limits;
  private final Pace pace;
  private final Handouts handouts;
  private final Map<Long, Visit> visits = new LinkedHashMap<>();
  private final Set<Visit> waiting = new LinkedHashSet<>();

  /** Members without a connection, with the time at which each will be dropped. */
  private final Map<Row, Long> absent = new LinkedHashMap<>();

  private @Nullable JobAbort abort;

  Shard(Ledger ledger, Network network, Limits limits) {
    this.ledger = ledger;
    this.network = network;
    this.limits = limits;
    roll = ledger.roll();
    pace =
        ledger.title().declaration().consistency().isSync()
            ? new Lockstep(this, ledger)
            : new Freewheel(this, ledger);
    handouts = new Handouts(this, ledger, network, 2 * limits.peerTimeoutNs());
    roll.members().forEach(row -> absent.put(row, network.nowNs() + limits.peerTimeoutNs()));
  }

  Ledger ledger() {
    return ledger;
  }

  List<Visit> visits() {
    return List.copyOf(visits.values());
  }

  @Nullable Visit visitOf(Row row) {
    return visits.get(row.id);
  }

  /** The clients whose requests are not answered yet, oldest first. */
  List<Visit> waiting() {
    waiting.removeIf(visit -> visit.waiting() == null);
    return List.copyOf(waiting);
  }

  Reply.Answer answer(Reply.Status status, boolean flag, long number) {
    return new Reply.Answer(
        status,
        ledger.values().version(),
        ledger.values().updates(),
        flag,
        number,
        0,
        Reply.Errand.NONE);
  }

  Reply.Errand errand() {
    return handouts.errand();
  }

  void keepNote(byte[] note) {
    handouts.keepNote(note);
  }

  void welcome(Visit visit, boolean withDeclaration) {
    visit.shard = this;
    visits.put(visit.id, visit);
    Row row = roll.find(visit.id);
    if (row != null) {
      row.present = true;
      absent.remove(row);
    }
    Delivery reply =
        Delivery.of(answer(Reply.Status.OK, roll.isAtWork(), ledger.title().life()), "");
    visit.answer(
        withDeclaration
            ? reply.enclosing(Reply.Kind.DECLARATION, 0, ledger.title().declaration().encode())
            : reply);
  }

  void ended(Visit visit, Ending ending) {
    visits.remove(visit.id);
    Row row = roll.find(visit.id);
    if (row == null) {
      return;
    }
    row.present = false;
    if (row.isMember() && ending == Ending.BROKEN) {
      // Invariant: a lost member is awaited for less than the peer timeout.
      absent.put(row, network.nowNs() + limits.graceNs());
    } else if (row.isMember()) {
      drop(row, ending == Ending.SILENT ? "it has been silent" : "it has disconnected");
    }
  }

  private void drop(Row row, String reason) {
    LOG.info(
        "Continuing without rank {} in \"{}\", since {}", row.rank, ledger.title().name(), reason);
    roll.stand(row, Row.Standing.OUT);
  }

  long maxBody(Request request) {
    boolean first = ledger.title().index() == 0;
    boolean sync = ledger.title().declaration().consistency().isSync();
    if (request instanceof Request.Push push && (first || sync || !push.claim().meets())) {
      return push.offer().contributes() ? ledger.maxPushBytes() : 0;
    } else if (request instanceof Request.Assign) {
      return ledger.title().declaration().isReplaced() ? 0 : ledger.range().bytes();
    } else if (request instanceof Request.Put && first) {
      return Range.maxHandoutBytes(ledger.title().declaration().layout());
    } else if (request instanceof Request.RestoreResidual && sync) {
      return Range.maxHandoutBytes(ledger.title().declaration().layout());
    } else if (request instanceof Request.Pull
        || (request instanceof Request.SaveResidual && sync)
        || (request instanceof Request.Abort && first)
        || request instanceof Request.Rest
        || request instanceof Request.Leave
        || (request instanceof Request.Enter && (first || sync))
        || ((request instanceof Request.Muster || request instanceof Request.Get) && first)) {
      return 0;
    }
    throw new MalformedException("sent a request that this server does not accept for the open tensor");
  }

  void asked(Visit visit) {
    waiting.remove(visit);
    waiting.add(visit);
  }

  /** Carries out every pending request that can proceed, and makes the changes durable. */
  void advance() {
    waiting().forEach(this::examine);
    if (abort != null && abort.refuse(waiting(), ledger.values().updates())) {
      abort = null;
    }
    muster();
    pace.advance();
    for (Visit visit : waiting()) {
      if (visit.waiting() instanceof Request.Get get) {
        handouts.get(visit, get);
      }
    }
    // Invariant: a push is on disk before it is acknowledged.
    ledger.sync();
  }

  private void examine(Visit visit) {
    Request request = visit.waiting();
    Row row = roll.find(visit.id);
    if (request instanceof Request.Enter enter) {
      visit.answer(answer(Reply.Status.OK, true, enter(visit, enter.returning(), enter.clock())));
    } else if (request instanceof Request.Rest) {
      if (row != null && row.isMember()) {
        roll.stand(row, Row.Standing.OUT);
      }
      visit.answer(answer(Reply.Status.OK, true, 0));
    } else if (request instanceof Request.Assign assign) {
      if (Openings.holdsValues(visit, ledger.range())) {
        ledger.restore(visit.body(), assign.updates(), assign.occasion());
        visit.answer(answer(Reply.Status.OK, true, 0));
      }
    } else if (request instanceof Request.Put put) {
      handouts.put(visit, put);
    } else if (request instanceof Request.SaveResidual) {
      visit.answer(
          Delivery.of(answer(Reply.Status.OK, true, 0), "")
              .enclosing(Reply.Kind.HANDOUT, 0, ledger.values().residual().toFrame()));
    } else if (request instanceof Request.RestoreResidual restore) {
      restoreResidual(visit, restore.version());
    } else if (request instanceof Request.Abort asked) {
      Set<Long> clients = new LinkedHashSet<>(visits.keySet());
      roll.members().forEach(member -> clients.add(member.id));
      abort = new JobAbort(asked, clients);
      visit.answer(answer(Reply.Status.OK, true, 0));
    }
  }

  private void restoreResidual(Visit visit, long version) {
    try {
      ledger.restoreResidual(visit.body().load(PagedFrame::new), version);
      visit.answer(answer(Reply.Status.OK, true, 0));
    } catch (CheckpointException e) {
      visit.refuse(Reply.Status.MISMATCH, "cannot take " + e.getMessage());
    }
  }

  /** Forgets a client that has closed the tensor. */
  void leave(Visit visit) {
    Row row = roll.find(visit.id);
    if (row != null) {
      roll.remove(row);
    }
  }

  /** Makes a client a member, and returns its clock. */
  long enter(Visit visit, boolean returning, long earliest) {
    Row row = roll.rowOf(visit.id, visit.rank());
    long clock = pace.entryClock(earliest);
    row.clock = row.isMember() ? row.clock : clock;
    row.founder &= row.isMember() && !returning;
    // Set this even if the client is still a member here: another server has dropped it, so it may
    // be out of step.
    // Invariant: a worker that one server dropped is new on all.
    row.newcomer = true;
    roll.stand(
        row,
        returning || row.standing() == Row.Standing.AT_WORK
            ? Row.Standing.AT_WORK
            : Row.Standing.ENTERED);
    return Math.max(clock, row.clock);
  }

  private List<Visit> mustering() {
    return waiting().stream().filter(visit -> visit.waiting() instanceof Request.Muster).toList();
  }

  private void muster() {
    for (Visit visit : mustering()) {
      Row row = roll.find(visit.id);
      if (row == null || !row.isMember()) {
        visit.answer(Reply.Answer.of(Reply.Status.DROPPED));
      }
    }
    List<Visit> present = mustering();
    if (present.isEmpty()) {
      return;
    }
    boolean founds = !roll.isAtWork();
    // Whether a job is still running is unknown until an active member has reconnected or all have
    // been dropped.
    if (!founds
        && roll.members().stream()
            .noneMatch(row -> row.standing() == Row.Standing.AT_WORK && row.present)) {
      return;
    }
    if (founds
        && !present.stream()
            .allMatch(visit -> isEnough(visit, present.size(), present.get(0).ageNs()))) {
      return;
    }
    if (founds) {
      handouts.forgetNote();
    }
    for (Visit visit : present) {
      Row row = roll.rowOf(visit.id, visit.rank());
      row.founder |= founds;
      roll.stand(row, Row.Standing.AT_WORK);
      visit.answer(answer(Reply.Status.OK, row.founder, 0));
    }
  }

  private boolean isEnough(Visit visit, int present, long waitedNs) {
    Request.Muster muster = (Request.Muster) requireNonNull(visit.waiting());
    return present >= (waitedNs < limits.peerTimeoutNs() ? muster.workers() : muster.least());
  }

  /** Drops members that delay a round on this server while they wait at the first server's start barrier. That wait could be endless if the first server has dropped the workers that wait here. Returns whether any was dropped. */
  private boolean dropMusterers() {
    if (ledger.title().index() == 0
        || waiting().stream().noneMatch(visit -> visit.ageNs() > limits.peerTimeoutNs())) {
      return false;
    }
    List<Row> idle =
        pace.awaited().stream().filter(row -> row.standing() == Row.Standing.ENTERED).toList();
    idle.forEach(row -> drop(row, "it has yet to start"));
    return !idle.isEmpty();
  }

  /** Handles timeouts and sends notices. Returns whether {@link #advance} should run. */
  boolean tick() {
    handouts.tick();
    boolean dropped = dropMusterers();
    List<Row> overdue =
        absent.entrySet().stream()
            .filter(entry -> network.nowNs() >= entry.getValue())
            .map(Map.Entry::getKey)
            .toList();
    for (Row row : overdue) {
      absent.remove(row);
      drop(row, "its connection is lost");
    }
    List<Visit> present = mustering();
    List<Visit> patient = waiting().stream().filter(visit -> visit.ageNs() > NOTICE_NS).toList();
    if (!patient.isEmpty()) {
      List<Row> awaited = pace.awaited();
      String slow = awaited.isEmpty() ? "" : "waits for " + Pace.ranks(awaited);
      String few =
          Pace.ranks(present.stream().map(visit -> roll.rowOf(visit.id, visit.rank())).toList());
      patient.forEach(
          visit ->
              visit.tell(
                  visit.waiting() instanceof Request.Muster muster
                      ? String.format(
                          Locale.ROOT,
                          "waits for %d workers, and has only %s",
                          muster.workers(),
                          few)
                      : slow));
    }
    return dropped || !overdue.isEmpty() || !present.isEmpty();
  }

  void close() {
    handouts.close();
  }
}
