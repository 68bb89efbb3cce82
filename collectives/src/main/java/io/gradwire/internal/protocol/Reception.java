package io.gradwire.internal.protocol;

import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Operation;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.membership.Charter;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.Network;
import io.gradwire.transport.internal.Addresses;
import io.netty.buffer.ByteBuf;
import java.io.UncheckedIOException;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The donor's side of joining. While the group trains, it sends a joiner a snapshot of each model and then every result. Once the joiner has caught up and the group reaches the call that the joiner waits in (its join point), the donor sends a ticket and delays that round until the joiner is in the view. No member can finish a round that another has not opened, so the joiner joins in exactly that round.
 * <p>The same delay keeps a group that is below its minimum size waiting.
 */
final class Reception implements Sequence.Gate {
  /** The group waits for a joiner whose unsent results exceed this size plus that of four snapshots. */
  static final long BACKLOG_BYTES = 64 << 20;

  /** The group also waits beyond this many unsent results, since each takes some heap however small it is. */
  private static final int BACKLOG_RESULTS = 8192;

  private static final Logger LOG = LoggerFactory.getLogger(Reception.class);

  /** A group below its minimum size finishes at most this many calls in order to reach a joiner's join point. */
  private static final int MAX_CALLS_TO_REACH_A_DOOR = 64;

  /** If the group has never made a joiner's call, but has made another with the same title this often, the joiner is taken to mean that call and to have a mismatch. */
  private static final int SIGHTINGS = 3;

  private static final int MAX_REMEMBERED = 1024;
  private static final long TICKET_NS = 5_000_000_000L;

  private static final class Guest {
    final Peer peer;
    final Set<String> wanted = new HashSet<>();
    final Set<String> followed = new HashSet<>();
    final Map<Long, Integer> sightings = new HashMap<>();
    long limitBytes = BACKLOG_BYTES;
    Signal.@Nullable Knock knock;
    long seenRound = -1;
    long backlogAtDoor = Long.MAX_VALUE;
    int callsPassed;
    boolean hasTicket;
    long ticketEndsNs;
    boolean dismissed;

    Guest(Peer peer) {
      this.peer = peer;
    }

    boolean isFarBehind() {
      return peer.post.unsentBytes() > limitBytes || peer.post.unsentLetters() > BACKLOG_RESULTS;
    }
  }

  private final Charter charter;
  private final Network network;
  private final Estate estate;
  private final FrameSpool spool;
  private final Sequence sequence;
  private final Trail trail;
  private final BooleanSupplier canAdmit;
  private final Map<Peer, Guest> guests = new LinkedHashMap<>();

  Reception(
      Charter charter,
      Network network,
      Estate estate,
      FrameSpool spool,
      Sequence sequence,
      Trail trail,
      BooleanSupplier canAdmit) {
    this.trail = trail;
    this.charter = charter;
    this.network = network;
    this.estate = estate;
    this.spool = spool;
    this.sequence = sequence;
    this.canAdmit = canAdmit;
  }

  void hear(Peer from, Signal signal) {
    Guest guest = guests.computeIfAbsent(from, Guest::new);
    if (signal instanceof Signal.Follow follow && guest.wanted.size() < MAX_REMEMBERED) {
      guest.wanted.add(follow.subject());
    } else if (signal instanceof Signal.Knock knock) {
      guest.knock = knock;
    }
  }

  /** Forgets a peer that has joined or gone. */
  void forget(Peer peer) {
    guests.remove(peer);
  }

  private List<Guest> present() {
    return guests.isEmpty()
        ? List.of()
        : guests.values().stream()
            .filter(guest -> !guest.dismissed && guest.peer.loss() == null)
            .toList();
  }

  /** Sends the snapshots that joiners are waiting for. A model is consistent while its reducer's call is running. */
  void serve(Operation running) {
    String model = running.subject();
    if (model == null || guests.isEmpty()) {
      return;
    }
    List<Guest> waiting = present().stream().filter(guest -> guest.wanted.contains(model)).toList();
    if (waiting.isEmpty() || !estate.canSnapshot(model)) {
      return;
    }
    Call facts = estate.hasModel(model) ? estate.describe(model) : null;
    List<String> texts =
        facts == null ? List.of("a reducer without a replica") : facts.explanation();
    for (Guest guest : waiting) {
      guest.wanted.remove(model);
      guest.peer.post.send(
          Letter.of(
              Letter.Kind.FACTS,
              out -> {
                Fields.writeText(out, model);
                writeFacts(out.writeLongLE(facts == null ? 0 : facts.signature()), texts);
              },
              List.of()));
    }
    if (facts != null) {
      long size =
          sendCopy(
              waiting,
              () ->
                  Letter.of(
                      Letter.Kind.SNAPSHOT,
                      out -> Fields.writeText(out, model),
                      List.of(estate.snapshot(model))));
      for (Guest guest : waiting) {
        guest.followed.add(model);
        guest.limitBytes += 4 * size;
      }
    }
  }

  /** Creates a message that needs storage, queues it, and returns its size. If there is no space, the joiners fail and this member continues. */
  private static long sendCopy(List<Guest> receivers, Supplier<Letter> maker) {
    Letter letter;
    try {
      letter = maker.get();
    } catch (UncheckedIOException | OutOfMemoryError e) {
      String reason = Addresses.reason(e);
      for (Guest guest : receivers) {
        LOG.warn("Turning {} away, since {}", guest.peer.applicant, reason);
        dismiss(
            guest, Letter.of(Letter.Kind.FAILURE, out -> Fields.writeText(out, reason), List.of()));
      }
      return 0;
    }
    receivers.forEach(guest -> guest.peer.post.send(letter));
    letter.release();
    return letter.size();
  }

  private static void writeFacts(ByteBuf out, List<String> facts) {
    Fields.writeList(out, facts, fact -> Fields.writeText(out, fact));
  }

  /** Forwards a result to the joiners that follow its model. */
  void finished(Operation operation, Result result) {
    if (guests.isEmpty()) {
      return;
    }
    List<Guest> present = present();
    for (Guest guest : present) {
      guest.callsPassed += result.ranks().size() < charter.terms().minMembers() ? 1 : 0;
    }
    String model = operation.subject();
    List<Guest> followers =
        present.stream().filter(guest -> guest.followed.contains(model)).toList();
    if (model != null && !followers.isEmpty() && estate.hasModel(model)) {
      Letter step =
          Letter.of(
              Letter.Kind.STEP,
              out -> {
                Fields.writeText(out, model);
                Fields.writeBytes(out, estate.position(model));
                result.write(out);
              },
              result.parts());
      sendCopy(followers, () -> step.copyTo(spool));
    }
  }

  @Override
  public boolean lets(Operation operation, Circle circle) {
    boolean held = false;
    boolean awaitedLater = false;
    for (Guest guest : present()) {
      consider(guest, operation);
      held |= !guest.dismissed && (guest.hasTicket || guest.isFarBehind());
      boolean elsewhere =
          !guest.wanted.isEmpty() || (guest.knock != null && !trail.isAt(operation, guest.knock));
      awaitedLater |=
          elsewhere && !guest.dismissed && guest.callsPassed < MAX_CALLS_TO_REACH_A_DOOR;
    }
    boolean tooFew = circle.ranks.size() < charter.terms().minMembers() && circle.isHost();
    // Invariant: a group waits while it is below its minimum.
    return !held && (!tooFew || awaitedLater);
  }

  private void consider(Guest guest, Operation operation) {
    long backlog = guest.peer.post.unsentBytes();
    long nowNs = network.nowNs();
    Signal.Knock knock = guest.knock;
    if (guest.hasTicket) {
      guest.ticketEndsNs = backlog > 0 ? ticketEnd(nowNs) : guest.ticketEndsNs;
      if (nowNs >= guest.ticketEndsNs || !canAdmit.getAsBoolean()) {
        dismiss(guest, Letter.of(Letter.Kind.DISMISSAL, out -> {}, List.of()));
      }
      return;
    }
    if (knock == null || !guest.wanted.isEmpty()) {
      return;
    }
    boolean firstLook = guest.seenRound != sequence.finished();
    guest.seenRound = sequence.finished();
    Call door = operation.door();
    if (trail.isAt(operation, knock)) {
      // A joiner whose backlog has stopped shrinking will never catch up unless the group waits.
      boolean due = backlog == 0 || (firstLook && backlog >= guest.backlogAtDoor);
      guest.backlogAtDoor = firstLook ? backlog : guest.backlogAtDoor;
      if (due && canAdmit.getAsBoolean()) {
        giveTicket(guest, nowNs);
      }
    } else if (firstLook
        && isMistaken(knock, door)
        && guest.sightings.size() < MAX_REMEMBERED
        && (operation.subject() != null
            || guest.sightings.merge(door.signature(), 1, Integer::sum) >= SIGHTINGS)) {
      dismiss(
          guest,
          Letter.of(Letter.Kind.REFUSAL, out -> writeFacts(out, door.explanation()), List.of()));
    }
  }

  /** Whether a joiner that has made no call yet may mean this call, but with different arguments. */
  private boolean isMistaken(Signal.Knock knock, Call door) {
    return knock.after() == 0
        && knock.repeats() == 0
        && knock.title().equals(door.title())
        && knock.door() != door.signature()
        && !trail.hasPassed(knock.door());
  }

  private long ticketEnd(long nowNs) {
    return nowNs + charter.peerTimeoutNs() + TICKET_NS;
  }

  private void giveTicket(Guest guest, long nowNs) {
    guest.hasTicket = true;
    guest.ticketEndsNs = ticketEnd(nowNs);
    guest.peer.post.send(
        Letter.of(
            Letter.Kind.TICKET,
            out ->
                Fields.writeList(
                    out.writeLongLE(sequence.finished()).writeIntLE(sequence.lastView()),
                    estate.ticket().entrySet(),
                    entry -> {
                      Fields.writeText(out, entry.getKey());
                      Fields.writeBytes(out, entry.getValue());
                    }),
            List.of()));
  }

  private static void dismiss(Guest guest, Letter why) {
    guest.dismissed = true;
    guest.peer.post.cancel();
    guest.peer.post.send(why);
  }
}
