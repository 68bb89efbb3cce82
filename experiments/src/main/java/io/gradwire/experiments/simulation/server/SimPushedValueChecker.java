package io.gradwire.experiments.simulation.server;

import static io.gradwire.experiments.invariants.InvariantViolation.check;

import io.gradwire.server.internal.client.PushOutcome;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.server.internal.wire.ServerReply;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Checks the values that simulated clients receive: every push is applied exactly once, and all
 * clients get the same bits for a version.
 */
final class SimPushedValueChecker {
  /** One update that a worker has begun to push. */
  static final class TrackedPush {
    final int slot;
    private final int rank;
    private final boolean usable;

    /**
     * For each server, the factor that the push was applied with, or 0 until a client has seen it.
     */
    private final float[] factors;

    private final long[] rounds;
    private long acknowledgedAt = Long.MAX_VALUE;

    /** The smallest factor over all servers that the receipt implies, or 0 if unknown. */
    private float expectedFactor;

    private TrackedPush(int slot, int rank, boolean usable, int servers) {
      this.slot = slot;
      this.rank = rank;
      this.usable = usable;
      factors = new float[servers];
      rounds = new long[servers];
    }

    @Override
    public String toString() {
      return "push " + slot + " of rank " + rank;
    }
  }

  private record ShardVersion(int server, long version) {}

  final PushTrackingTensor tensor;
  private final ServerScenario scenario;
  private final boolean sync;

  /** Whether the tensor accumulates pushes, so that a push's marker never changes once set. */
  private final boolean accumulates;

  private final List<TrackedPush> pushes = new ArrayList<>();
  private final Map<ShardVersion, Long> hashes = new HashMap<>();
  private final Map<Long, PushOutcome.Participation> participationByVersion = new HashMap<>();
  private final Map<Integer, Integer> creatorByServer = new HashMap<>();
  private float @Nullable [] finalValues;
  private long logicalTime;
  private int acknowledgedCount;

  /** Whether, in each round so far, every worker must have reached all servers or none. */
  private boolean sameMembersEverywhere = true;

  SimPushedValueChecker(ServerScenario scenario) {
    this.scenario = scenario;
    tensor = new PushTrackingTensor(scenario);
    sync = scenario.consistency().isSync();
    accumulates = scenario.rule().kind() != UpdateRuleSpec.Kind.MEAN;
  }

  /** Returns the next tick of a logical clock that orders calls. */
  long nextLogicalTime() {
    return logicalTime++;
  }

  int acknowledgedCount() {
    return acknowledgedCount;
  }

  boolean hasFreeSlot() {
    return pushes.size() < PushTrackingTensor.SLOTS;
  }

  boolean hasAnyPush() {
    return !pushes.isEmpty();
  }

  boolean hasSameMembersEverywhere() {
    return sameMembersEverywhere;
  }

  /** Records that from now on a round may have different contributors on different servers. */
  void allowDifferentMembers() {
    sameMembersEverywhere = false;
  }

  TrackedPush newPush(int rank, boolean usable) {
    TrackedPush push = new TrackedPush(pushes.size(), rank, usable, scenario.servers());
    pushes.add(push);
    return push;
  }

  /** Called when a worker is told that the servers took its initial values. */
  void checkCreatedBy(int rank) {
    for (int server = 0;
        server < scenario.servers() && !tensor.descriptor.isAveragingOnly();
        server++) {
      checkCreator(server, rank);
    }
  }

  private void checkCreator(int server, int rank) {
    int known = creatorByServer.computeIfAbsent(server, unused -> rank);
    check(
        known == rank && rank >= 0,
        "server %d has the initial values of rank %d and of rank %d",
        server,
        known,
        rank);
  }

  /**
   * Checks a push's receipt. {@code neverDropped} says that the worker cannot have been dropped, so
   * that the receipt describes a single round.
   */
  void checkReceipt(TrackedPush push, PushOutcome receipt, boolean neverDropped) {
    push.acknowledgedAt = nextLogicalTime();
    acknowledgedCount++;
    check(
        receipt.contributors().contains(push.rank) == push.usable,
        "%s has a receipt with %s",
        push,
        receipt.participation());
    if (sync && (neverDropped || scenario.replicas())) {
      checkSameParticipation(receipt);
    }
    if (scenario.rule().kind() == UpdateRuleSpec.Kind.SUM) {
      push.expectedFactor = 1;
    } else if (!sync) {
      push.expectedFactor = 1f / (1 + receipt.staleness());
    } else if (sameMembersEverywhere && push.usable) {
      push.expectedFactor = 1f / receipt.contributors().size();
    }
    checkExpectedFactor(push);
  }

  private void checkSameParticipation(PushOutcome round) {
    PushOutcome.Participation known =
        participationByVersion.computeIfAbsent(round.version(), unused -> round.participation());
    check(
        known.equals(round.participation()),
        "version %d was reported with both %s and %s",
        round.version(),
        known,
        round.participation());
  }

  private void checkExpectedFactor(TrackedPush push) {
    float least =
        IntStream.range(0, scenario.servers())
            .mapToObj(i -> push.factors[i])
            .min(Float::compare)
            .orElseThrow();
    check(
        least == 0 || push.expectedFactor == 0 || Math.abs(least - push.expectedFactor) < 1e-6,
        "%s was applied with the factor %s, but its receipt implies %s",
        push,
        least,
        push.expectedFactor);
  }

  void checkPull(
      SimServerClient client, float[] values, long startedAt, ServerReply.Answer answer) {
    if (answer.flag()) {
      checkSameBits(client, 0, answer.version(), values);
    }
    checkContainsPushes(client, values, startedAt);
  }

  void checkPushPull(SimServerClient client, float[] values, PushOutcome receipt) {
    if (sync) {
      checkRound(client, receipt.version(), values);
    } else if (!scenario.large()) {
      checkSameBits(client, 0, receipt.version(), values);
    }
    // Only the worker's own push is certain to precede this pull on every server.
    checkContainsPushes(client, values, -1);
  }

  /** Checks a member's values under sync, which must have the same version on all servers. */
  void checkRound(SimServerClient client, long version, float[] values) {
    for (int server = 0; server < scenario.servers(); server++) {
      checkSameBits(client, server, version, values);
      if (tensor.descriptor.isAveragingOnly()) {
        checkMarkers(client, server, version, values);
      }
    }
  }

  void checkReplayedRound(SimServerClient client, PushOutcome round, float[] mean) {
    checkSameParticipation(round);
    checkRound(client, round.version(), mean);
  }

  private void checkSameBits(SimServerClient client, int server, long version, float[] values) {
    long hash = tensor.hashRange(values, server);
    check(
        hashes.computeIfAbsent(new ShardVersion(server, version), unused -> hash) == hash,
        "%s has other bits than an earlier client for version %d of server %d",
        client,
        version,
        server);
  }

  private void checkMarkers(SimServerClient client, int server, long round, float[] values) {
    for (int slot = 0; slot < PushTrackingTensor.SLOTS; slot++) {
      float factor = tensor.appliedFactor(values, server, slot);
      if (factor == 0) {
        continue;
      }

      check(
          slot < pushes.size() && pushes.get(slot).usable,
          "%s finds push %s, which was left out or never made",
          client,
          slot);
      TrackedPush push = pushes.get(slot);
      check(
          push.factors[server] == 0
              || (push.factors[server] == factor && push.rounds[server] == round),
          "%s finds that server %s has applied %s twice",
          client,
          server,
          push);
      if (push.factors[server] == 0) {
        push.factors[server] = factor;
        push.rounds[server] = round;
        checkExpectedFactor(push);
      }
    }
  }

  /**
   * Checks that the values contain the client's own acknowledged pushes, and all pushes that were
   * acknowledged before {@code startedAt}.
   */
  private void checkContainsPushes(SimServerClient client, float[] values, long startedAt) {
    for (int server = 0;
        server < scenario.servers() && !tensor.descriptor.isAveragingOnly();
        server++) {
      checkCreator(server, tensor.creatorRank(values, server));
      if (!accumulates) {
        continue;
      }

      checkMarkers(client, server, 0, values);
      for (TrackedPush push : pushes) {
        boolean due = push.acknowledgedAt < (push.rank == client.rank ? Long.MAX_VALUE : startedAt);
        check(
            !due || !push.usable || tensor.containsPush(values, server, push.slot),
            "%s finds that server %s lacks the acknowledged %s",
            client,
            server,
            push);
      }
    }
  }

  /**
   * Checks values that were pulled after the last push, before or after the restart of every
   * server.
   */
  void checkFinalValues(SimServerClient client, float[] values, ServerReply.Answer answer) {
    finalValues = finalValues == null ? values.clone() : finalValues;
    check(
        answer.flag() && Arrays.equals(finalValues, values),
        "%s ends with other values than an earlier client",
        client);
    if (scenario.rule().kind() == UpdateRuleSpec.Kind.SUM
        && scenario.pushes().equals("none")
        && scenario.pulls().equals("none")) {
      check(
          IntStream.range(0, scenario.servers())
              .allMatch(server -> tensor.matchesMarkedSum(values, server)),
          "the tensor is not the sum of the pushes that have marked it");
    }
  }

  /** Checks the first server's update count, once the final values have been seen. */
  void checkUpdateCount(long updates) {
    List<TrackedPush> usable = pushes.stream().filter(push -> push.usable).toList();
    long least = usable.stream().filter(push -> push.acknowledgedAt < Long.MAX_VALUE).count();
    long most = usable.size();
    if (accumulates && !sync) {
      least = usable.stream().filter(push -> push.factors[0] != 0).count();
      most = least;
    } else if (sync && scenario.rule().kind() == UpdateRuleSpec.Kind.SUM) {
      least = Math.min(1, least);
    } else if (sync) {
      // The factors of a round's mean add up to 1.
      least = Math.round(usable.stream().mapToDouble(push -> push.factors[0]).sum());
      most = least;
    }
    check(
        least <= updates && updates <= most,
        "the first server has made %d updates, where its pushes make %d to %d",
        updates,
        least,
        most);
  }

  /** The final check for an averaging-only tensor, once every round has been replayed. */
  void checkAllRounds(long updates) {
    for (TrackedPush push : pushes) {
      for (float factor : push.factors) {
        check(
            factor != 0 || !push.usable || push.acknowledgedAt == Long.MAX_VALUE,
            "the acknowledged %s is in no round of one server",
            push);
      }
    }
    checkUpdateCount(updates);
  }
}
