package io.gradwire.internal.exchange;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;

/**
 * An exchange that moves the chunks of an {@link ExchangePayload} according to an {@link
 * ChunkForwardingPlan}, within and between sites. Each chunk is encoded, sent, merged and delivered
 * as early as possible, so these stages overlap.
 *
 * <p>The transport's flow control cannot deadlock it, since it copies every message on arrival. The
 * routes bound how much memory it holds.
 */
public final class RoutedChunkExchange extends RoundExchange {
  // The phases of a DATA message. A chunk is sent WHOLE, or as its SIZE and then FRAGMENTs. In
  // those three phases the offset identifies the chunk and the slot.
  private static final int WHOLE = 0;
  private static final int SIZE = 1;
  private static final int FRAGMENT = 2;
  private static final int LENGTHS = 3;
  private static final int ACK = 4;

  /** The traffic that is still outstanding with one member. */
  private static final class PeerTraffic {
    final Queue<ChunkForwardingStep> outgoing = new ArrayDeque<>();

    /** How many bytes of the first outgoing chunk have been sent. */
    long sentBytes;

    int owed;
    int awaited;
    boolean owesLengths;
    boolean awaitsLengths;
    boolean owesAck;
    boolean awaitsAck;
  }

  private final GroupTopology topology;
  private final RoundBufferPool pool;
  private final ExchangePayload payload;
  private final ChunkForwardingPlan schedule;
  private final boolean deliversEagerly;
  private final PeerTraffic[] trafficByMember;
  private final Map<Long, ChunkForwardingStep> incoming = new HashMap<>();

  // By slot: how many of its members have not opened the round, how many contribute, and their
  // total effective weight.
  private final int[] unopened;
  private final int[] contributorCounts;
  private final double[] effectiveWeights;

  private final Queue<ChunkForwardingStep> toEncode = new ArrayDeque<>();
  private final Queue<ChunkForwardingStep> toMerge = new ArrayDeque<>();

  /** Totals and deliveries, which must wait until every member has opened the round. */
  private final Queue<ChunkForwardingStep> toFinalize = new ArrayDeque<>();

  private int undelivered;
  private int unsent;
  private boolean allOpened;

  public RoutedChunkExchange(
      GroupTopology topology, RoundBufferPool pool, ExchangePayload payload) {
    super(RoundResult.Format.CHUNKS);
    this.topology = topology;
    this.pool = pool;
    this.payload = payload;
    pool.beginAttempt();
    deliversEagerly =
        !pool.retainsResults()
            || payload.resultSharing() != ExchangePayload.ResultSharing.SHARED_DEFERRED;
    schedule = new ChunkForwardingPlan(topology, payload.routes(topology));
    unopened = new int[schedule.slotCount()];
    contributorCounts = new int[unopened.length];
    effectiveWeights = new double[unopened.length];
    trafficByMember = new PeerTraffic[topology.memberCount()];
    for (int member = 0; member < trafficByMember.length; member++) {
      PeerTraffic traffic = new PeerTraffic();
      trafficByMember[member] = traffic;
      traffic.owesLengths = payload.checksLengths();
      traffic.awaitsLengths = traffic.owesLengths;
      // Invariant: a result that cannot be passed on needs a vote.
      traffic.owesAck =
          pool.retainsResults()
              && payload.resultSharing() == ExchangePayload.ResultSharing.PER_MEMBER;
      traffic.awaitsAck = traffic.owesAck;
      slotsOf(member).forEach(slot -> unopened[slot]++);
    }
    for (ChunkForwardingStep step : schedule.addendSteps()) {
      step.to.forEach(member -> trafficByMember[member].owed++);
      if (step.from != topology.self()) {
        incoming.put(wireIdOf(step), step);
        trafficByMember[step.from].awaited++;
      } else if (step.pendingDependencies == 0) {
        toEncode.add(step);
      }
    }
    undelivered = schedule.deliveries().size();
  }

  private List<Integer> slotsOf(int member) {
    return List.of(member, schedule.siteSumSlot(topology.siteOf(member)), schedule.totalSlot());
  }

  private long wireIdOf(ChunkForwardingStep step) {
    return step.route.chunk() * schedule.slotCount() + step.slot;
  }

  @Override
  void onMemberOpened(int member, RoundContributionMetadata contribution) {
    contributorCounts[member] = contribution.contributes() ? 1 : 0;
    effectiveWeights[member] = contribution.contributes() ? contribution.effectiveWeight() : 0;
    for (int slot : slotsOf(member)) {
      if (--unopened[slot] == 0) {
        sumSlotWeights(slot);
      }
    }
  }

  /**
   * Sums in member order, since OPEN messages arrive in any order and the sum must be the same
   * everywhere.
   */
  private void sumSlotWeights(int slot) {
    for (int member = 0;
        slot >= trafficByMember.length && member < trafficByMember.length;
        member++) {
      if (slot == schedule.totalSlot() || slot == schedule.siteSumSlot(topology.siteOf(member))) {
        contributorCounts[slot] += contributorCounts[member];
        effectiveWeights[slot] += effectiveWeights[member];
      }
    }
    if (contributorCounts[slot] == 0) {
      schedule.addendSteps().stream().filter(step -> step.slot == slot).forEach(this::skipEmpty);
    }
  }

  private void skipEmpty(ChunkForwardingStep step) {
    if (step.frame != null) {
      throw new MalformedMessageException(
          "contributes nothing, but another member forwarded data from it");
    }
    step.to.forEach(member -> trafficByMember[member].owed--);
    markDone(step);
  }

  private void markDone(ChunkForwardingStep step) {
    step.done = true;
    if (step.from != topology.self()) {
      trafficByMember[step.from].awaited--;
    }
    if (step.frame != null) {
      step.to.forEach(member -> trafficByMember[member].outgoing.add(step));
      unsent += step.to.size();
    }
    for (ChunkForwardingStep next : step.dependents) {
      if (--next.pendingDependencies == 0) {
        boolean isFinal =
            next.slot == ChunkForwardingStep.DELIVERY || next.slot == schedule.totalSlot();
        (isFinal ? toFinalize : next.slot == topology.self() ? toEncode : toMerge).add(next);
      }
    }
  }

  @Override
  void onAllOpened(List<RoundContributionMetadata> contributions) {
    allOpened = true;
    payload.onAllOpened(contributions);
  }

  @Override
  void receive(int member, DataMessage message) {
    PeerTraffic traffic = trafficByMember[member];
    if (message.phase() == LENGTHS && traffic.awaitsLengths && message.size() == Long.BYTES) {
      payload.checkLengths(
          topology.rank(member),
          new ExchangePayload.PairLengths(message.offset(), message.bytes().getLong()));
      traffic.awaitsLengths = false;
    } else if (message.phase() == ACK && traffic.awaitsAck) {
      traffic.awaitsAck = false;
    } else {
      ChunkForwardingStep step = incoming.get(message.offset());
      if (step == null
          || step.from != member
          || step.done
          || traffic.awaitsLengths
          || message.phase() > FRAGMENT
          || (message.phase() == FRAGMENT) != (step.frame != null)) {
        throw new MalformedMessageException("sent a chunk that this round does not expect");
      }
      receiveChunkBytes(step, message);
    }
    message.close();
  }

  private void receiveChunkBytes(ChunkForwardingStep step, DataMessage message) {
    if (step.frame == null) {
      long size =
          message.phase() == WHOLE
              ? message.size()
              : new WireReader(message.inbound().bytes()).readLong();
      long limit = payload.maxBytes(step.route.chunk());
      if (size < 0 || size > limit) {
        throw new MalformedMessageException(
            "announced a chunk of " + size + " bytes, but the limit is " + limit);
      }
      step.frame = pool.borrow();
      step.frame.resizeKeepingCapacity(size);
    }
    if (message.phase() != SIZE) {
      if (message.size() > step.frame.size() - step.receivedBytes) {
        throw new MalformedMessageException("sent more bytes than it announced for a chunk");
      }
      step.frame.write(step.receivedBytes, message.bytes());
      step.receivedBytes += message.size();
    }
    if (step.receivedBytes == step.frame.size()) {
      markDone(step);
    }
  }

  @Override
  boolean step(RoundSender sender) {
    boolean sentAny = false;
    for (int i = 1; i < trafficByMember.length; i++) {
      sentAny |= sendNext(sender, (topology.self() + i) % trafficByMember.length);
    }
    if (sentAny) {
      return true;
    }
    // Addends go first, so that sums fill the link while the last addends are in flight. But they
    // are encoded no faster than the links can send them.
    ChunkForwardingStep step = unsent < 2 * trafficByMember.length ? toEncode.poll() : null;
    step = step != null ? step : toMerge.poll();
    step = step != null || !allOpened ? step : toFinalize.poll();
    if (step != null && !step.done) {
      execute(step);
      markDone(step);
    }
    return step != null;
  }

  private void execute(ChunkForwardingStep step) {
    long chunk = step.route.chunk();
    if (step.slot == topology.self()) {
      step.frame =
          pool.ownAddend(chunk, step.route.dependsOn() < 0, out -> payload.encode(chunk, out));
      return;
    }
    List<ChunkForwardingStep> inputs = nonEmptyInputs(step);
    try {
      if (step.slot == ChunkForwardingStep.DELIVERY) {
        undelivered--;
        if (deliversEagerly) {
          payload.deliver(chunk, addendsOf(inputs));
        }
      } else if (inputs.size() == 1) {
        step.frame = pool.borrow();
        step.frame.copyFrom(requireNonNull(inputs.get(0).frame));
      } else {
        step.frame = pool.borrow();
        payload.merge(chunk, addendsOf(inputs), step.frame);
      }
    } catch (CorruptAddendException e) {
      throw new CorruptPeerChunkException(inputs.get(e.addendIndex()).from, e);
    }
    inputs.forEach(this::releaseUse);
  }

  private List<ChunkForwardingStep> nonEmptyInputs(ChunkForwardingStep step) {
    return step.inputs.stream().filter(input -> contributorCounts[input.slot] > 0).toList();
  }

  private List<ExchangePayload.Addend> addendsOf(List<ChunkForwardingStep> inputs) {
    return inputs.stream()
        .map(
            input ->
                new ExchangePayload.Addend(
                    requireNonNull(input.frame),
                    effectiveWeights[input.slot],
                    contributorCounts[input.slot]))
        .toList();
  }

  private void releaseUse(ChunkForwardingStep step) {
    if (--step.remainingUses == 0) {
      pool.release(requireNonNull(step.frame));
    }
  }

  private boolean sendNext(RoundSender sender, int peer) {
    PeerTraffic traffic = trafficByMember[peer];
    boolean sendsAck = traffic.owesAck && isLocalWorkDone();
    if ((!traffic.owesLengths && !sendsAck && traffic.outgoing.isEmpty())
        || !sender.isWritable(peer)) {
      return false;
    }
    if (traffic.owesLengths) {
      traffic.owesLengths = false;
      ExchangePayload.PairLengths lengths = payload.lengthsFor(topology.rank(peer));
      sender.sendData(
          peer, LENGTHS, lengths.sends(), Long.BYTES, bytes -> bytes.putLong(lengths.expects()));
    } else if (!traffic.outgoing.isEmpty()) {
      sendChunk(sender, peer, traffic);
    } else {
      traffic.owesAck = false;
      sender.sendData(peer, ACK, 0, 0, bytes -> {});
    }
    return true;
  }

  private void sendChunk(RoundSender sender, int peer, PeerTraffic traffic) {
    ChunkForwardingStep step = traffic.outgoing.element();
    Frame frame = requireNonNull(step.frame);
    long offset = traffic.sentBytes;
    boolean whole = frame.size() <= DataMessage.MAX_BYTES;
    if (!whole && offset == 0) {
      sender.sendData(peer, SIZE, wireIdOf(step), Long.BYTES, bytes -> bytes.putLong(frame.size()));
    }
    int size = (int) Math.min(DataMessage.MAX_BYTES, frame.size() - offset);
    sender.sendData(
        peer, whole ? WHOLE : FRAGMENT, wireIdOf(step), size, bytes -> frame.read(offset, bytes));
    traffic.sentBytes += size;
    if (traffic.sentBytes == frame.size()) {
      traffic.sentBytes = 0;
      traffic.owed--;
      unsent--;
      releaseUse(traffic.outgoing.remove());
    }
  }

  @Override
  boolean awaitsDataFrom(int peer) {
    return trafficByMember[peer].awaited > 0
        || trafficByMember[peer].awaitsLengths
        || trafficByMember[peer].awaitsAck;
  }

  @Override
  boolean owesDataTo(int peer) {
    return trafficByMember[peer].owed > 0
        || trafficByMember[peer].owesLengths
        || trafficByMember[peer].owesAck;
  }

  @Override
  boolean isLocalWorkDone() {
    return allOpened && undelivered == 0;
  }

  @Override
  List<Frame> resultParts() {
    boolean passable =
        pool.retainsResults()
            && payload.resultSharing() != ExchangePayload.ResultSharing.PER_MEMBER;
    return List.of(
        new SerializedRoundResult(
            passable
                ? schedule.deliveries().stream()
                    .map(step -> addendsOf(nonEmptyInputs(step)))
                    .toList()
                : List.of()));
  }

  /**
   * Delivers the result unless this attempt already has. Call it on the last attempt, once the
   * round has taken effect. The result may have been forwarded by another member.
   */
  public void complete(RoundResult result) {
    if (!deliversEagerly || !isLocalWorkDone()) {
      SerializedRoundResult.deliver(result, payload);
    }
  }
}
