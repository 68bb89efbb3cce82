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

/** A guest's side of joining, with one host. See {@link Reception}. */
final class Arrival {
  /**
   * After this many results it knocks even if more keep coming, and the group waits for the rest.
   */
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

  /** Keeps a letter for the caller's thread, which alone may touch the models. */
  void receive(Letter letter) {
    letters.add(letter.retain());
    queuedBytes += letter.size();
    // Behind a caller that is busy elsewhere, a new snapshot is cheaper than so many results.
    spent |=
        letter.kind() == Letter.Kind.DISMISSAL
            || queuedBytes > Reception.BACKLOG_BYTES + 4 * estate.maxBytes();
  }

  void discard() {
    letters.forEach(Letter::release);
    letters.clear();
  }

  /** Whether this attempt has come to nothing. */
  boolean isSpent() {
    return spent;
  }

  boolean hasTicket() {
    return hasTicket;
  }

  /** Whether there is more to do at once. */
  boolean isBusy() {
    return busy && !hasTicket;
  }

  /** Takes one step, and returns whether the models are as new as the letters that have come. */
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
      // Its replica has been closed, and one that takes its name must start afresh.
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

  /** Says what it waits for. */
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
        : "the running group has not come to this call; a worker can only enter at a call that the"
            + " others keep making, so skip the rest while view().isJoining(), and restart one"
            + " that was evicted inside such a call";
  }
}
