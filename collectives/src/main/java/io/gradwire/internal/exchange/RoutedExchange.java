package io.gradwire.internal.exchange;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.codec.CorruptTermException;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;

/**
 * An exchange that moves the chunks of a {@link Cargo} according to an {@link Itinerary}, within and between sites. Each chunk is encoded, sent, merged and delivered as early as possible, so these stages overlap.
 * <p>The transport's flow control cannot deadlock it, since it copies every message on arrival. The routes bound how much memory it holds.
 */
public final class RoutedExchange extends Exchange {
  // The phases of a DATA message. A chunk is sent WHOLE, or as its SIZE and then FRAGMENTs. In
  // those three phases the offset identifies the chunk and the slot.
  private static final int WHOLE = 0;
  private static final int SIZE = 1;
  private static final int PART = 2;
  private static final int CLAIM = 3;
  private static final int VOTE = 4;

  /** The traffic that is still outstanding with one member. */
  private static final class Flow {
    final Queue<Stop> outgoing = new ArrayDeque<>();

    /** How many bytes of the first outgoing chunk have been sent. */
    long sentBytes;

    int owed;
    int awaited;
    boolean owesClaim;
    boolean awaitsClaim;
    boolean owesVote;
    boolean awaitsVote;
  }

  private final Seating seating;
  private final Shelf shelf;
  private final Cargo cargo;
  private final Itinerary itinerary;
  private final boolean delivers;
  private final Flow[] flows;
  private final Map<Long, Stop> incoming = new HashMap<>();

  // By slot: how many of its members have not opened the round, how many contribute, and their
  // total effective weight.
  private final int[] unopened;
  private final int[] counts;
  private final double[] shares;

  private final Queue<Stop> toEncode = new ArrayDeque<>();
  private final Queue<Stop> toMerge = new ArrayDeque<>();

  /** Totals and deliveries, which must wait until every member has opened the round. */
  private final Queue<Stop> toConclude = new ArrayDeque<>();

  private int undelivered;
  private int unsent;
  private boolean agreed;

  public RoutedExchange(Seating seating, Shelf shelf, Cargo cargo) {
    this.seating = seating;
    this.shelf = shelf;
    this.cargo = cargo;
    shelf.restart();
    delivers = !shelf.keeps() || cargo.outcome() != Cargo.Outcome.SHARED_AT_THE_END;
    itinerary = new Itinerary(seating, cargo.routes(seating));
    unopened = new int[itinerary.slots()];
    counts = new int[unopened.length];
    shares = new double[unopened.length];
    flows = new Flow[seating.members()];
    for (int member = 0; member < flows.length; member++) {
      Flow flow = new Flow();
      flows[member] = flow;
      flow.owesClaim = cargo.hasClaims();
      flow.awaitsClaim = flow.owesClaim;
      // Invariant: a result that cannot be passed on needs a vote.
      flow.owesVote = shelf.keeps() && cargo.outcome() == Cargo.Outcome.PRIVATE;
      flow.awaitsVote = flow.owesVote;
      slotsOf(member).forEach(slot -> unopened[slot]++);
    }
    for (Stop stop : itinerary.terms()) {
      stop.to.forEach(member -> flows[member].owed++);
      if (stop.from != seating.self()) {
        incoming.put(nameOf(stop), stop);
        flows[stop.from].awaited++;
      } else if (stop.missing == 0) {
        toEncode.add(stop);
      }
    }
    undelivered = itinerary.deliveries().size();
  }

  private List<Integer> slotsOf(int member) {
    return List.of(member, itinerary.sumOf(seating.siteOf(member)), itinerary.total());
  }

  private long nameOf(Stop stop) {
    return stop.route.piece() * itinerary.slots() + stop.slot;
  }

  @Override
  void opened(int member, Offer offer) {
    counts[member] = offer.contributes() ? 1 : 0;
    shares[member] = offer.contributes() ? offer.share() : 0;
    for (int slot : slotsOf(member)) {
      if (--unopened[slot] == 0) {
        weigh(slot);
      }
    }
  }

  /** Sums in member order, since OPEN messages arrive in any order and the sum must be the same everywhere. */
  private void weigh(int slot) {
    for (int member = 0; slot >= flows.length && member < flows.length; member++) {
      if (slot == itinerary.total() || slot == itinerary.sumOf(seating.siteOf(member))) {
        counts[slot] += counts[member];
        shares[slot] += shares[member];
      }
    }
    if (counts[slot] == 0) {
      itinerary.terms().stream().filter(stop -> stop.slot == slot).forEach(this::skip);
    }
  }

  private void skip(Stop stop) {
    if (stop.frame != null) {
      throw new MalformedException("contributes nothing, but another member forwarded data from it");
    }
    stop.to.forEach(member -> flows[member].owed--);
    reach(stop);
  }

  private void reach(Stop stop) {
    stop.reached = true;
    if (stop.from != seating.self()) {
      flows[stop.from].awaited--;
    }
    if (stop.frame != null) {
      stop.to.forEach(member -> flows[member].outgoing.add(stop));
      unsent += stop.to.size();
    }
    for (Stop next : stop.next) {
      if (--next.missing == 0) {
        boolean last = next.slot == Stop.DELIVERY || next.slot == itinerary.total();
        (last ? toConclude : next.slot == seating.self() ? toEncode : toMerge).add(next);
      }
    }
  }

  @Override
  void agreed(List<Offer> offers) {
    agreed = true;
    cargo.agreed(offers);
  }

  @Override
  void receive(int member, Chunk chunk) {
    Flow flow = flows[member];
    if (chunk.phase() == CLAIM && flow.awaitsClaim && chunk.size() == Long.BYTES) {
      cargo.checkClaim(
          seating.rank(member), new Cargo.Claim(chunk.offset(), chunk.bytes().getLong()));
      flow.awaitsClaim = false;
    } else if (chunk.phase() == VOTE && flow.awaitsVote) {
      flow.awaitsVote = false;
    } else {
      Stop stop = incoming.get(chunk.offset());
      if (stop == null
          || stop.from != member
          || stop.reached
          || flow.awaitsClaim
          || chunk.phase() > PART
          || (chunk.phase() == PART) != (stop.frame != null)) {
        throw new MalformedException("sent a chunk that this round does not expect");
      }
      take(stop, chunk);
    }
    chunk.close();
  }

  private void take(Stop stop, Chunk chunk) {
    if (stop.frame == null) {
      long size = chunk.phase() == WHOLE ? chunk.size() : new Fields(chunk.parcel().bytes()).i64();
      long most = cargo.maxBytes(stop.route.piece());
      if (size < 0 || size > most) {
        throw new MalformedException(
            "announced a chunk of " + size + " bytes, but the limit is " + most);
      }
      stop.frame = shelf.borrow();
      stop.frame.resizeKeepingRoom(size);
    }
    if (chunk.phase() != SIZE) {
      if (chunk.size() > stop.frame.size() - stop.receivedBytes) {
        throw new MalformedException("sent more bytes than it announced for a chunk");
      }
      stop.frame.write(stop.receivedBytes, chunk.bytes());
      stop.receivedBytes += chunk.size();
    }
    if (stop.receivedBytes == stop.frame.size()) {
      reach(stop);
    }
  }

  @Override
  boolean step(Sender sender) {
    boolean any = false;
    for (int i = 1; i < flows.length; i++) {
      any |= sendNext(sender, (seating.self() + i) % flows.length);
    }
    if (any) {
      return true;
    }
    // Addends go first, so that sums fill the link while the last addends are in flight. But they
    // are encoded no faster than the links can send them.
    Stop stop = unsent < 2 * flows.length ? toEncode.poll() : null;
    stop = stop != null ? stop : toMerge.poll();
    stop = stop != null || !agreed ? stop : toConclude.poll();
    if (stop != null && !stop.reached) {
      make(stop);
      reach(stop);
    }
    return stop != null;
  }

  private void make(Stop stop) {
    long piece = stop.route.piece();
    if (stop.slot == seating.self()) {
      stop.frame = shelf.term(piece, stop.route.after() < 0, out -> cargo.encode(piece, out));
      return;
    }
    List<Stop> inputs = present(stop);
    try {
      if (stop.slot == Stop.DELIVERY) {
        undelivered--;
        if (delivers) {
          cargo.deliver(piece, termsOf(inputs));
        }
      } else if (inputs.size() == 1) {
        stop.frame = shelf.borrow();
        stop.frame.copyFrom(requireNonNull(inputs.get(0).frame));
      } else {
        stop.frame = shelf.borrow();
        cargo.merge(piece, termsOf(inputs), stop.frame);
      }
    } catch (CorruptTermException e) {
      throw new BadTermException(inputs.get(e.term()).from, e);
    }
    inputs.forEach(this::used);
  }

  private List<Stop> present(Stop stop) {
    return stop.inputs.stream().filter(input -> counts[input.slot] > 0).toList();
  }

  private List<Cargo.Term> termsOf(List<Stop> inputs) {
    return inputs.stream()
        .map(
            input ->
                new Cargo.Term(requireNonNull(input.frame), shares[input.slot], counts[input.slot]))
        .toList();
  }

  private void used(Stop stop) {
    if (--stop.uses == 0) {
      shelf.giveBack(requireNonNull(stop.frame));
    }
  }

  private boolean sendNext(Sender sender, int peer) {
    Flow flow = flows[peer];
    boolean votes = flow.owesVote && isSettled();
    if ((!flow.owesClaim && !votes && flow.outgoing.isEmpty()) || !sender.isWritable(peer)) {
      return false;
    }
    if (flow.owesClaim) {
      flow.owesClaim = false;
      Cargo.Claim claim = cargo.claimFor(seating.rank(peer));
      sender.chunk(peer, CLAIM, claim.has(), Long.BYTES, bytes -> bytes.putLong(claim.expects()));
    } else if (!flow.outgoing.isEmpty()) {
      sendPiece(sender, peer, flow);
    } else {
      flow.owesVote = false;
      sender.chunk(peer, VOTE, 0, 0, bytes -> {});
    }
    return true;
  }

  private void sendPiece(Sender sender, int peer, Flow flow) {
    Stop stop = flow.outgoing.element();
    Frame frame = requireNonNull(stop.frame);
    long offset = flow.sentBytes;
    boolean whole = frame.size() <= Chunk.MAX_BYTES;
    if (!whole && offset == 0) {
      sender.chunk(peer, SIZE, nameOf(stop), Long.BYTES, bytes -> bytes.putLong(frame.size()));
    }
    int size = (int) Math.min(Chunk.MAX_BYTES, frame.size() - offset);
    sender.chunk(
        peer, whole ? WHOLE : PART, nameOf(stop), size, bytes -> frame.read(offset, bytes));
    flow.sentBytes += size;
    if (flow.sentBytes == frame.size()) {
      flow.sentBytes = 0;
      flow.owed--;
      unsent--;
      used(flow.outgoing.remove());
    }
  }

  @Override
  boolean awaits(int peer) {
    return flows[peer].awaited > 0 || flows[peer].awaitsClaim || flows[peer].awaitsVote;
  }

  @Override
  boolean owes(int peer) {
    return flows[peer].owed > 0 || flows[peer].owesClaim || flows[peer].owesVote;
  }

  @Override
  boolean isSettled() {
    return agreed && undelivered == 0;
  }

  @Override
  Result.Form form() {
    return Result.Form.PIECES;
  }

  @Override
  List<Frame> parts() {
    boolean passable = shelf.keeps() && cargo.outcome() != Cargo.Outcome.PRIVATE;
    return List.of(
        new Bundle(
            passable
                ? itinerary.deliveries().stream().map(stop -> termsOf(present(stop))).toList()
                : List.of()));
  }

  /** Delivers the result unless this attempt already has. Call it on the last attempt, once the round has taken effect. The result may have been forwarded by another member. */
  public void complete(Result result) {
    if (!delivers || !isSettled()) {
      Bundle.deliver(result, cargo);
    }
  }

  @Override
  void discard() {}
}
