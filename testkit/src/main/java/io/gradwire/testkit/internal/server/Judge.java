package io.gradwire.testkit.internal.server;

import io.gradwire.server.internal.client.Pushed;
import io.gradwire.server.internal.terms.Rule;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.testkit.internal.world.Violation;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Checks the values that simulated clients receive: every push is applied exactly once, and all clients get the same bits for a version. */
final class Judge {
  /** One update that a worker has begun to push. */
  static final class Push {
    final int slot;
    private final int rank;
    private final boolean usable;

    /** For each server, the factor that the push was applied with, or 0 until a client has seen it. */
    private final float[] marks;

    private final long[] rounds;
    private long acknowledged = Long.MAX_VALUE;

    /** The smallest factor over all servers that the receipt implies, or 0 if unknown. */
    private float promised;

    private Push(int slot, int rank, boolean usable, int servers) {
      this.slot = slot;
      this.rank = rank;
      this.usable = usable;
      marks = new float[servers];
      rounds = new long[servers];
    }

    @Override
    public String toString() {
      return "push " + slot + " of rank " + rank;
    }
  }

  private record Range(int server, long version) {}

  final Tally tally;
  private final Scenario scenario;
  private final boolean sync;

  /** Whether the tensor accumulates pushes, so that a push's marker never changes once set. */
  private final boolean accumulates;

  private final List<Push> pushes = new ArrayList<>();
  private final Map<Range, Long> bits = new HashMap<>();
  private final Map<Long, Pushed.Roll> rolls = new HashMap<>();
  private final Map<Integer, Integer> stamps = new HashMap<>();
  private float @Nullable [] last;
  private long moment;
  private int acknowledged;

  /** Whether, in each round so far, every worker must have reached all servers or none. */
  private boolean whole = true;

  Judge(Scenario scenario) {
    this.scenario = scenario;
    tally = new Tally(scenario);
    sync = scenario.consistency().isSync();
    accumulates = scenario.rule().kind() != Rule.Kind.MEAN;
  }

  /** Returns the next tick of a logical clock that orders calls. */
  long moment() {
    return moment++;
  }

  int acknowledged() {
    return acknowledged;
  }

  boolean hasRoom() {
    return pushes.size() < Tally.SLOTS;
  }

  boolean hasIssued() {
    return !pushes.isEmpty();
  }

  boolean isWhole() {
    return whole;
  }

  /** Records that from now on a round may have different contributors on different servers. */
  void membersMayDiffer() {
    whole = false;
  }

  Push issue(int rank, boolean usable) {
    Push push = new Push(pushes.size(), rank, usable, scenario.servers());
    pushes.add(push);
    return push;
  }

  /** Called when a worker is told that the servers took its initial values. */
  void created(int rank) {
    for (int server = 0; server < scenario.servers() && !tally.declaration.isReplaced(); server++) {
      stamped(server, rank);
    }
  }

  private void stamped(int server, int rank) {
    int known = stamps.computeIfAbsent(server, unused -> rank);
    Violation.unless(
        known == rank && rank >= 0,
        () ->
            String.format(
                Locale.ROOT,
                "server %d has the initial values of rank %d and of rank %d",
                server,
                known,
                rank));
  }

  /** Checks a push's receipt. {@code neverDropped} says that the worker cannot have been dropped, so that the receipt describes a single round. */
  void checkReceipt(Push push, Pushed receipt, boolean steady) {
    push.acknowledged = moment();
    acknowledged++;
    Violation.unless(
        receipt.contributors().contains(push.rank) == push.usable,
        () -> push + " has a receipt with " + receipt.roll());
    if (sync && (steady || scenario.replicas())) {
      sameRoll(receipt);
    }
    if (scenario.rule().kind() == Rule.Kind.SUM) {
      push.promised = 1;
    } else if (!sync) {
      push.promised = 1f / (1 + receipt.staleness());
    } else if (whole && push.usable) {
      push.promised = 1f / receipt.contributors().size();
    }
    checkPromise(push);
  }

  private void sameRoll(Pushed round) {
    Pushed.Roll known = rolls.computeIfAbsent(round.version(), unused -> round.roll());
    Violation.unless(
        known.equals(round.roll()),
        () ->
            String.format(
                Locale.ROOT,
                "version %d was reported with both %s and %s",
                round.version(),
                known,
                round.roll()));
  }

  private void checkPromise(Push push) {
    float least =
        IntStream.range(0, scenario.servers())
            .mapToObj(i -> push.marks[i])
            .min(Float::compare)
            .orElseThrow();
    Violation.unless(
        least == 0 || push.promised == 0 || Math.abs(least - push.promised) < 1e-6,
        () ->
            String.format(
                Locale.ROOT,
                "%s was applied with the factor %s, but its receipt implies %s",
                push,
                least,
                push.promised));
  }

  void pulled(Client client, float[] values, long begun, Reply.Answer answer) {
    if (answer.flag()) {
      sameBits(client, 0, answer.version(), values);
    }
    contains(client, values, begun);
  }

  void pulledWith(Client client, float[] values, Pushed receipt) {
    if (sync) {
      round(client, receipt.version(), values);
    } else if (!scenario.large()) {
      sameBits(client, 0, receipt.version(), values);
    }
    // Only the worker's own push is certain to precede this pull on every server.
    contains(client, values, -1);
  }

  /** Checks a member's values under sync, which must have the same version on all servers. */
  void round(Client client, long version, float[] values) {
    for (int server = 0; server < scenario.servers(); server++) {
      sameBits(client, server, version, values);
      if (tally.declaration.isReplaced()) {
        readMarks(client, server, version, values);
      }
    }
  }

  void replayed(Client client, Pushed round, float[] mean) {
    sameRoll(round);
    round(client, round.version(), mean);
  }

  private void sameBits(Client client, int server, long version, float[] values) {
    long own = tally.bits(values, server);
    Violation.unless(
        bits.computeIfAbsent(new Range(server, version), unused -> own) == own,
        () ->
            String.format(
                Locale.ROOT,
                "%s has other bits than an earlier client for version %d of server %d",
                client,
                version,
                server));
  }

  private void readMarks(Client client, int server, long round, float[] values) {
    for (int slot = 0; slot < Tally.SLOTS; slot++) {
      float mark = tally.mark(values, server, slot);
      if (mark == 0) {
        continue;
      }
      int at = slot;
      Violation.unless(
          slot < pushes.size() && pushes.get(slot).usable,
          () -> client + " finds push " + at + ", which was left out or never made");
      Push push = pushes.get(slot);
      Violation.unless(
          push.marks[server] == 0 || (push.marks[server] == mark && push.rounds[server] == round),
          () -> client + " finds that server " + server + " has applied " + push + " twice");
      if (push.marks[server] == 0) {
        push.marks[server] = mark;
        push.rounds[server] = round;
        checkPromise(push);
      }
    }
  }

  /** Checks that the values contain the client's own acknowledged pushes, and all pushes that were acknowledged before {@code startedAt}. */
  private void contains(Client client, float[] values, long begun) {
    for (int server = 0; server < scenario.servers() && !tally.declaration.isReplaced(); server++) {
      stamped(server, tally.stamp(values, server));
      if (!accumulates) {
        continue;
      }
      int index = server;
      readMarks(client, server, 0, values);
      for (Push push : pushes) {
        boolean due = push.acknowledged < (push.rank == client.rank ? Long.MAX_VALUE : begun);
        Violation.unless(
            !due || !push.usable || tally.holds(values, server, push.slot),
            () -> client + " finds that server " + index + " lacks the acknowledged " + push);
      }
    }
  }

  /** Checks values that were pulled after the last push, before or after the restart of every server. */
  void settled(Client client, float[] values, Reply.Answer answer) {
    last = last == null ? values.clone() : last;
    Violation.unless(
        answer.flag() && Arrays.equals(last, values),
        () -> client + " ends with other values than an earlier client");
    if (scenario.rule().kind() == Rule.Kind.SUM
        && scenario.pushes().equals("none")
        && scenario.pulls().equals("none")) {
      Violation.unless(
          IntStream.range(0, scenario.servers()).allMatch(server -> tally.addsUp(values, server)),
          () -> "the tensor is not the sum of the pushes that have marked it");
    }
  }

  /** Checks the first server's update count, once the final values have been seen. */
  void audit(long updates) {
    List<Push> usable = pushes.stream().filter(push -> push.usable).toList();
    long least = usable.stream().filter(push -> push.acknowledged < Long.MAX_VALUE).count();
    long most = usable.size();
    if (accumulates && !sync) {
      least = usable.stream().filter(push -> push.marks[0] != 0).count();
      most = least;
    } else if (sync && scenario.rule().kind() == Rule.Kind.SUM) {
      least = Math.min(1, least);
    } else if (sync) {
      // The factors of a round's mean add up to 1.
      least = Math.round(usable.stream().mapToDouble(push -> push.marks[0]).sum());
      most = least;
    }
    if (updates < least || updates > most) {
      throw new Violation(
          String.format(
              Locale.ROOT,
              "the first server has made %d updates, where its pushes make %d to %d",
              updates,
              least,
              most));
    }
  }

  /** The final check for an averaging-only tensor, once every round has been replayed. */
  void auditRounds(long updates) {
    for (Push push : pushes) {
      for (float mark : push.marks) {
        Violation.unless(
            mark != 0 || !push.usable || push.acknowledged == Long.MAX_VALUE,
            () -> "the acknowledged " + push + " is in no round of one server");
      }
    }
    audit(updates);
  }
}
