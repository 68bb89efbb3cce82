package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.exchange.Message;
import io.gradwire.internal.exchange.Operation;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.membership.Applicant;
import io.gradwire.internal.membership.Charter;
import io.gradwire.internal.membership.Control;
import io.gradwire.internal.membership.Membership;
import io.gradwire.internal.membership.Roster;
import io.gradwire.internal.mesh.Mesh;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.Network;
import java.io.UncheckedIOException;
import java.util.Collection;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One incarnation of a worker: it asks to join, may catch up as a joiner, is a member, and then leaves or is evicted. It routes the messages of the coordinator and the peers to the parts of the protocol that handle them. {@link Participant} creates a new one after each eviction. */
final class Incarnation implements Membership.Listener, Peer.Listener {
  private static final Logger LOG = LoggerFactory.getLogger(Incarnation.class);
  private static final int MAX_REASON_CHARS = 2000;

  final Sequence sequence;
  final Finality finality;
  final Lookout lookout;
  final Membership membership;
  final Mesh mesh;
  final Courier courier;
  final Leadership leadership;
  private final Charter charter;
  private final Network network;
  private final Estate estate;
  private final Reception reception;
  private final Pairing pairing;
  private final FrameSpool spool = new FrameSpool();
  private final PeerSet peers;
  private Applicant self;
  private @Nullable Roster roster;
  private @Nullable Arrival arrival;
  private boolean wasMember;
  private boolean leaving;
  private long unlinkedSinceNs = -1;
  private @Nullable Result result;

  /** Why this incarnation has ended, or null. */
  private @Nullable String end;

  /** Why it could not store a result or a model that it needs, or null. */
  private @Nullable String noRoom;

  /** The first peer that aborted over a mismatch, which fails the whole group. */
  private @Nullable Peer accuser;

  /** Whether that peer was a joiner. See {@link GroupStop}. */
  private boolean stoppedByJoiner;

  @SuppressWarnings("NullAway") // The membership does not call back during construction.
  Incarnation(
      Charter charter,
      Network network,
      Estate estate,
      Trail trail,
      Pairing pairing,
      Leadership leadership,
      Membership.Authority authority,
      Applicant self,
      boolean founder) {
    this.charter = charter;
    this.network = network;
    this.estate = estate;
    this.pairing = pairing;
    this.leadership = leadership;
    this.self = self;
    sequence = new Sequence(charter.isElastic());
    finality = new Finality(sequence);
    courier = new Courier(charter.isElastic(), sequence, pairing);
    lookout = new Lookout(charter, network, sequence);
    mesh = new Mesh(self.incarnation(), network, charter.peerTimeoutNs());
    peers = new PeerSet(network, mesh);
    membership = authority.apply(self, founder, this);
    reception =
        new Reception(charter, network, estate, spool, sequence, trail, membership::isReachable);
  }

  Applicant self() {
    return self;
  }

  @Nullable Roster roster() {
    return roster;
  }

  /** Null unless this incarnation has been a joiner. */
  @Nullable Arrival arrival() {
    return arrival;
  }

  Collection<Peer> peers() {
    return peers.all();
  }

  boolean wasMember() {
    return wasMember;
  }

  /** Whether it may begin a round. */
  boolean isIn() {
    return wasMember && sequence.standing() != Standing.STRANGER;
  }

  @Nullable String end() {
    return end;
  }

  @Override
  public void admitted(Roster view, Control.Lobby lobby) {
    if (end != null || (roster != null && view.view() < roster.view())) {
      return;
    }
    boolean isNew = roster == null || view.view() > roster.view();
    boolean member = view.holds(self.incarnation());
    roster = view;
    List<Applicant> all =
        Stream.concat(view.members().stream(), lobby.visitors().stream()).toList();
    self =
        all.stream()
            .filter(worker -> worker.incarnation() == self.incarnation())
            .findFirst()
            .orElseThrow();
    peers.relink(
        self,
        member ? all : view.members(),
        worker -> new Peer(self, worker, mesh, network, spool, this),
        reception::forget);
    peers.apply(view, lobby);
    if (isNew) {
      change(view, member);
    }
  }

  private void change(Roster view, boolean member) {
    peers.all().forEach(peer -> peer.index = -1);
    if (member) {
      if (wasMember && view.host().incarnation() == self.incarnation()) {
        LOG.info("{}The members are now ranks {}", charter.terms().heading(), view.ranks());
      }
      leadership.viewInstalled(view, !wasMember && arrival == null);
      wasMember = true;
      Circle circle = new Circle(view, self.incarnation(), peers.byIncarnation(), network);
      circle.peers.forEach(reception::forget);
      courier.meet(circle);
      sequence.install(circle);
      lookout.linkChanged();
    } else if (wasMember) {
      sequence.freeze();
    } else if (arrival == null) {
      arrival =
          new Arrival(
              requireNonNull(peers.byIncarnation().get(view.host().incarnation())),
              estate,
              sequence);
    } else if (!view.holds(arrival.host.applicant.incarnation())) {
      evicted("the member that it was catching up from has gone");
    }
  }

  @Override
  public void evicted(String reason) {
    end = end == null ? reason : end;
  }

  @Override
  public void message(Peer from, Message message) {
    sequence.deliver(from, message);
  }

  @Override
  public void signal(Peer from, Signal signal) {
    if (signal instanceof Signal.Report report) {
      from.report = report;
    } else if (signal instanceof Signal.Inquiry inquiry) {
      from.inquiry = inquiry;
      if (inquiry.finishesJob()) {
        leadership.jobFinished(inquiry.finished());
      }
    } else if (signal instanceof Signal.Confirmation confirmation) {
      from.confirmed = confirmation.serial();
    } else if (signal instanceof Signal.Farewell farewell) {
      finality.farewell(from, farewell);
    } else if (signal instanceof Signal.Receipt receipt) {
      if (leaving) {
        from.receipts.add(receipt.taken());
      }
    } else if (signal instanceof Signal.Abort abort) {
      from.abort = abort;
      if (accuser == null && abort.mismatch()) {
        accuser = from;
        stoppedByJoiner = wasMember && from.index < 0 && abort.round() == 0;
      }
      linkChanged();
    } else if (signal instanceof Signal.Hearsay hearsay) {
      pairing.hear(hearsay);
    } else if (from.index < 0) {
      reception.hear(from, signal);
    }
  }

  @Override
  public void letter(Peer from, Letter letter) {
    if (letter.kind() == Letter.Kind.RESULT) {
      sequence.offer(letter);
    } else if (letter.kind() == Letter.Kind.BEQUEST) {
      Fields heading = letter.heading();
      from.send(
          new Signal.Receipt(
              !leaving && estate.inherit(heading.text(), heading.i64(), letter.enclosure())));
    } else if (arrival != null && arrival.host == from && !wasMember) {
      arrival.receive(letter);
    }
  }

  @Override
  public void noRoom(Peer from, Letter.Kind kind, UncheckedIOException cause) {
    if (kind == Letter.Kind.BEQUEST) {
      LOG.warn("Declining the residuals of {}, since {}", from.applicant, cause.getMessage());
      from.send(new Signal.Receipt(false));
    } else if (from.index >= 0 || !wasMember) {
      noRoom = "cannot catch up with " + from.applicant + ", since " + cause.getMessage();
    }
  }

  @Override
  public long letterLimit() {
    Operation operation = sequence.operation();
    return Math.max(estate.maxBytes(), operation == null ? 0 : operation.maxResultBytes());
  }

  @Override
  public void linkChanged() {
    lookout.linkChanged();
  }

  @Override
  public void arrived(Lane lane) {
    courier.note(lane);
  }

  /** Runs the timers. */
  void tick() {
    membership.tick(() -> lookout.progress(leadership));
    mesh.tick();
    // A coordinator that will not come back, or could not change the view, cannot confirm that a
    // peer is dead.
    boolean unwitnessed = membership.isDown() && (charter.embedded() || !charter.isElastic());
    for (Peer peer : peers.all()) {
      peer.tether.tick(peer.absent, unwitnessed);
    }
    Circle circle = sequence.circle();
    if (circle != null) {
      lookout.tick(circle);
    } else if (!wasMember) {
      // A lost link never recovers, so unless that member is removed, a joiner needs a new
      // incarnation.
      boolean unlinked = peers.all().stream().anyMatch(peer -> peer.loss() != null);
      unlinkedSinceNs = !unlinked ? -1 : unlinkedSinceNs < 0 ? network.nowNs() : unlinkedSinceNs;
      if (unlinked && network.nowNs() - unlinkedSinceNs >= charter.peerTimeoutNs()) {
        evicted("it lost its link to a member");
      }
    }
  }

  /** Makes all progress that needs no more input. */
  void advance() {
    if (end != null) {
      return;
    }
    if (noRoom != null) {
      throw new GroupLostException(noRoom);
    }
    courier.advance(self);
    Operation operation = sequence.operation();
    if (operation != null) {
      // A member that is alone never waits, so it would never reach the check in
      // requireProgressPossible.
      if (stoppedByJoiner) {
        throw new MismatchException(requireNonNull(requireNonNull(accuser).loss()));
      }
      if (arrival != null) {
        leadership.requireUnfinishedJob(sequence, estate);
      }
      reception.serve(operation);
    }
    Result finished = sequence.advance(reception);
    if (finished != null) {
      result = finished;
      leadership.roundFinished(finished);
      reception.finished(requireNonNull(operation), finished);
      courier.finished(self.rank(), operation.door(), finished);
      lookout.progressed();
      // After adopting a forwarded result, the recovery has one more step.
      sequence.advance(reception);
    }
    if (courier.hasYielded()) {
      courier.advance(self);
    }
    Circle circle = sequence.circle();
    if (circle != null) {
      finality.answer(circle);
      lookout.report(circle, membership);
    }
    for (Peer peer : peers.all()) {
      peer.post.advance();
    }
    if (sequence.isUnfit() || (arrival != null && arrival.isSpent() && !wasMember)) {
      evicted("the group went on before it had finished joining");
    }
  }

  /** Returns the running round's result once, or null if there is none yet. */
  @Nullable Result takeResult() {
    Result taken = result;
    result = null;
    return taken;
  }

  /** Throws if what a member is waiting for can no longer happen. */
  void requireHope(Supplier<String> heading) {
    boolean inRound = sequence.operation() != null;
    if (inRound
        && accuser != null
        && requireNonNull(accuser.abort).round() <= sequence.finished()) {
      throw new MismatchException(heading.get() + accuser.loss());
    }
    Circle circle = sequence.circle();
    boolean visited =
        circle != null
            && peers.all().size() > circle.peers.size()
            && membership.isReachable()
            && peers.all().stream().anyMatch(peer -> peer.index < 0 && peer.tether.isUp());
    String cause = circle == null ? null : lookout.despair(circle, membership, inRound, visited);
    if (cause != null) {
      throw new GroupLostException(heading.get() + cause);
    }
  }

  /** Describes what this worker is waiting for, for an error message. */
  String awaited() {
    Circle circle = sequence.circle();
    if (circle != null) {
      return lookout.awaited(circle);
    }
    if (arrival == null || !membership.isReachable()) {
      return membership.status();
    }
    return peers.all().stream()
        .filter(peer -> !peer.tether.isUp())
        .findFirst()
        .map(peer -> peer.applicant + " " + peer.tether.cause())
        .orElseGet(arrival::awaited);
  }

  /** Notifies the members that our last round is final, and stops accepting residuals. */
  void sayFarewell() {
    leaving = true;
    announce(new Signal.Farewell(sequence.finished()));
  }

  private void announce(Signal signal) {
    Circle circle = sequence.circle();
    if (circle != null) {
      circle.peers.forEach(peer -> peer.send(signal));
    }
  }

  /** Sends the members the reason why this one stops. A mismatch in a round fails them too, unless this member has joined recently. */
  void abort(boolean mismatch, String reason) {
    announce(
        new Signal.Abort(
            sequence.finished(),
            mismatch && sequence.operation() != null && !sequence.isOnProbation(),
            reason.substring(0, Math.min(reason.length(), MAX_REASON_CHARS))));
  }

  /** Closes every connection, and frees all buffers. */
  void close() {
    evicted("it has closed");
    sequence.freeze();
    peers.all().forEach(Peer::discard);
    if (arrival != null) {
      arrival.discard();
    }
    mesh.close();
    membership.close();
  }
}
