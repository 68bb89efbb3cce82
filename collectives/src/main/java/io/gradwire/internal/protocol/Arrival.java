package io.gradwire.internal.protocol;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.exchange.Rounds;
import io.gradwire.internal.membership.Applicant;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** The joiner's side of joining a running group: it loads snapshots from one donor, replays the results that follow, and asks to join. {@link Reception} is the donor's side. */
final class Arrival {
  /** After replaying this many results the joiner asks to join even if more keep coming, and the group waits while it replays the rest. */
  private static final int MAX_REPLAYS = 1024;

  final Peer host;
  private final Estate estate;
  private final Sequence sequence;
  private final Queue<Letter> letters = new ArrayDeque<>();
  private final Set<String> asked = new HashSet<>();
  private final Set<String> loaded = new HashSet<>();
  private long queuedBytes;
  private int replays;
  private boolean busy;
  private @Nullable Call door;
  private boolean hasTicket;
  private boolean spent;

  Arrival(Peer host, Estate estate, Sequence sequence) {
    this.host = host;
    this.estate = estate;
    this.sequence = sequence;
  }

  /** Queues a message for the caller's thread, which is the only one that may touch the models. */
  void receive(Letter letter) {
    letters.add(letter.retain());
    queuedBytes += letter.size();
    // If the program is busy elsewhere and this much has queued up, starting again from a new
    // snapshot is cheaper than replaying it.
    spent |=
        letter.kind() == Letter.Kind.DISMISSAL
            || queuedBytes > Reception.BACKLOG_BYTES + 4 * estate.maxBytes();
  }

  void discard() {
    letters.forEach(Letter::release);
    letters.clear();
  }

  /** Whether this attempt to join has failed, so that a new incarnation must try again. */
  boolean isSpent() {
    return spent;
  }

  boolean hasTicket() {
    return hasTicket;
  }

  /** Whether there may be more messages to process without waiting. */
  boolean isBusy() {
    return busy && !hasTicket;
  }

  /** Processes one queued message. Returns whether the models have caught up with the messages received so far. */
  boolean catchUp(Applicant self) {
    List<String> models = estate.models();
    for (String model : models) {
      if (asked.add(model)) {
        host.send(new Signal.Follow(model));
      }
    }
    Letter letter = letters.poll();
    busy = letter != null;
    if (letter != null) {
      queuedBytes -= letter.size();
      try {
        read(letter, self);
      } catch (MalformedException e) {
        throw Rounds.blame("cannot join: " + host.applicant, e);
      } finally {
        letter.release();
      }
    }
    return loaded.containsAll(models) && (letter == null || replays >= MAX_REPLAYS);
  }

  void knock(Call call, Trail trail) {
    if (door == null) {
      door = call;
      host.send(trail.knock(call));
    }
  }

  private void read(Letter letter, Applicant self) {
    Fields in = letter.heading();
    if (letter.kind() == Letter.Kind.TICKET && door != null) {
      long finished = in.i64();
      int lastView = in.i32();
      Map<String, byte[]> ticket = new HashMap<>();
      in.list(() -> Map.entry(in.text(), in.bytes()))
          .forEach(entry -> ticket.put(entry.getKey(), entry.getValue()));
      estate.arrive(ticket);
      sequence.startAt(finished, lastView);
      hasTicket = true;
    } else if (letter.kind() == Letter.Kind.REFUSAL && door != null) {
      throw mismatch(door, self, in);
    } else if (letter.kind() == Letter.Kind.FAILURE) {
      throw new GroupLostException(
          "cannot join: " + host.applicant + " cannot send the model, since " + in.text());
    } else if (letter.kind() != Letter.Kind.DISMISSAL) {
      readOfModel(letter, in.text(), in, self);
    }
  }

  private void readOfModel(Letter letter, String model, Fields in, Applicant self) {
    if (!estate.hasModel(model)) {
      // The model's replica has been closed, and a new one with the same name must start from a new
      // snapshot.
      spent = true;
    } else if (letter.kind() == Letter.Kind.FACTS) {
      Call facts = estate.describe(model);
      if (in.i64() != facts.signature()) {
        throw mismatch(facts, self, in);
      }
    } else if (letter.kind() == Letter.Kind.SNAPSHOT) {
      estate.load(model, letter.enclosure());
      loaded.add(model);
    } else if (letter.kind() == Letter.Kind.STEP && loaded.contains(model)) {
      estate.replay(model, in.bytes(), Result.read(in, letter.enclosures()));
      replays++;
    } else {
      throw new MalformedException("sent a " + letter.kind() + " out of turn");
    }
  }

  private MismatchException mismatch(Call ours, Applicant self, Fields theirs) {
    return new MismatchException(
        "cannot join: "
            + ours.difference(
                self.toString(), host.applicant.toString(), theirs.list(theirs::text)));
  }

  /** Describes what the joiner is waiting for, for an error message. */
  String awaited() {
    List<String> missing = asked.stream().filter(model -> !loaded.contains(model)).toList();
    if (!missing.isEmpty()) {
      return host.applicant
          + " has not sent \""
          + missing.get(0)
          + "\", which it does in that replica's next step";
    }
    return hasTicket
        ? "the coordinator has not admitted this worker"
        : "the running group has not come to this call; a worker can only join at a call that the"
            + " others keep making, so skip the rest while view().isJoining(), and restart one"
            + " that was evicted inside such a call";
  }
}
