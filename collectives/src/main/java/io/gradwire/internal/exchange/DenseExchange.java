package io.gradwire.internal.exchange;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.Routing;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.wire.MalformedException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Reduces uncompressed tensors chunk by chunk, with one of two algorithms. In an elastic group the result goes to the buffer pool, so that the input survives for a retry. Otherwise it overwrites the input.
 * <ul>
 * <li>Gather: every member receives every tensor and combines them itself. Half a round trip, and N-1 tensors sent.
 * <li>Owners: each member combines one range and sends the result to all. This is a direct reduce-scatter and all-gather whose phases overlap. One round trip, and 2(N-1)/N tensors sent on average over the members, whose {@link Shares} may differ.
 * </ul>
 * <p>A probe round measures the links by sending the same bytes in another order. In each turn, all members send addends to one owner only, and they move on when all have that owner's results. The rest of the tensor follows as usual.
 * <p>The transport's flow control cannot deadlock it. A result is consumed on arrival. An addend is consumed as soon as the other addends of its chunk are there, even if the result cannot be sent yet. A turn depends only on earlier turns, whose messages are ahead of its own on every connection.
 */
public final class DenseExchange extends Exchange {
  private static final int TERM = 0;
  private static final int RESULT = 1;

  private static final int MIN_CHUNK_BYTES = 32 * 1024;
  private static final int CHUNKS_PER_RANGE = 32;

  /** Computes one chunk of the result from the members' addends. */
  public interface Combiner {
    /** Receives every member's contribution, before any chunk is combined. */
    default void prepare(List<Offer> offers) {}

    /** Whether only one member contributes, as in a broadcast. Such a round is not used to measure the links. */
    default boolean hasOneTerm() {
      return false;
    }

    /** Combines the contributors' addends into {@code out}, which starts at {@code offset} in the tensor. */
    void combine(long offset, List<Tensor> terms, Tensor out);
  }

  /** The range that one member combines, and the traffic with it. Positions count elements from the start of the tensor. */
  private static final class Flow {
    final Queue<Chunk> terms = new ArrayDeque<>();
    final Queue<Chunk> results = new ArrayDeque<>();
    long from;
    long to;

    /** The end of the part of the range that is sent during this member's probe turn. */
    long turnEnd;

    boolean contributes;
    long termsSent;
    long termsReceived;
    long resultsSent;
    long resultsReceived;
  }

  private final int self;
  private final Tensor tensor;
  private final Shelf shelf;
  private final Kernels kernels;
  private final Combiner combiner;
  private final boolean gather;
  private final Flow[] flows;
  private final Flow own;
  private @Nullable Surveyor surveyor;
  private int chunkLength;
  private Rota rota;
  private Tensor output;
  private List<Frame> parts = List.of();
  private boolean agreed;
  private boolean empty;
  private long combined;

  /** No result is sent until this position has been combined. See {@link Surveyor#fillsLinks}. */
  private long release;

  public DenseExchange(
      int self, int members, Shelf shelf, Tensor tensor, Kernels kernels, Combiner combiner) {
    this.shelf = shelf;
    output = tensor;
    this.self = self;
    this.tensor = tensor;
    this.kernels = kernels;
    this.combiner = combiner;
    long bytes = tensor.length() * tensor.dataType().bytes();
    gather = Costs.choose(Routing.AUTO, bytes, members, true) == Routing.GATHER;
    flows = Stream.generate(Flow::new).limit(members).toArray(Flow[]::new);
    own = flows[self];
    rota = new Rota(self, members, List.of());
  }

  @Override
  void begin(Surveyor measuring) {
    surveyor = measuring;
    long length = tensor.length();
    int width = tensor.dataType().bytes();
    long usualLength = length;
    if (gather) {
      for (Flow flow : flows) {
        flow.to = length;
      }
    } else {
      Division division = measuring.divide(length, width, !combiner.hasOneTerm());
      usualLength =
          division.isSurvey() ? division.turnLength() : (length + flows.length - 1) / flows.length;
      List<Integer> turns = division.turns();
      rota = new Rota(self, flows.length, turns);
      long[] bounds = division.cut(length);
      for (int member = 0; member < flows.length; member++) {
        flows[member].from = bounds[member];
        flows[member].turnEnd =
            bounds[member] + (turns.contains(member) ? division.turnLength() : 0);
        flows[member].to = bounds[member + 1];
      }
      release = measuring.fillsLinks() ? (own.from + own.to) / 2 : 0;
    }
    // Small chunks let an owner start sending results early. Gather sends no results, so it uses
    // the largest.
    long chunkBytes =
        gather ? Chunk.MAX_BYTES : Long.highestOneBit(usualLength * width / CHUNKS_PER_RANGE);
    chunkLength = (int) Math.max(MIN_CHUNK_BYTES, Math.min(Chunk.MAX_BYTES, chunkBytes)) / width;
    combined = own.from;
    for (Flow flow : flows) {
      flow.termsSent = flow.from;
      flow.termsReceived = own.from;
      flow.resultsSent = gather ? own.to : own.from;
      flow.resultsReceived = gather ? flow.to : flow.from;
    }
  }

  /** Returns roughly how many bytes a member sends for a tensor of this size. */
  public static double bytesSent(long bytes, int members) {
    return Costs.bytesSent(Costs.choose(Routing.AUTO, bytes, members, true), bytes, members);
  }

  @Override
  void opened(int member, Offer offer) {
    flows[member].contributes = offer.contributes();
  }

  @Override
  void agreed(List<Offer> offers) {
    agreed = true;
    empty = offers.stream().noneMatch(Offer::contributes);
    if (shelf.keeps()) {
      PagedFrame room = shelf.dense(tensor.length() * tensor.dataType().bytes());
      output = room.asTensor(0, tensor.length(), tensor.dataType());
      parts = List.of(room);
    }
    if (empty) {
      kernels.clear(output);
    } else {
      combiner.prepare(offers);
    }
  }

  private boolean passTurn(Sender sender) {
    if (rota.isOver()) {
      return false;
    }
    Flow owner = flows[rota.owner()];
    boolean any = rota.step(sender, owner == own || owner.resultsReceived >= owner.turnEnd);
    if (!rota.isOver() && flows[rota.owner()] != owner) {
      requireNonNull(surveyor).turnBegins();
    }
    return any;
  }

  private int lengthAt(long position, Flow range) {
    return (int)
        Math.min(chunkLength, (position < range.turnEnd ? range.turnEnd : range.to) - position);
  }

  @Override
  void receive(int member, Chunk chunk) {
    Flow flow = flows[member];
    if (chunk.phase() == TERM && flow.contributes && isNext(chunk, flow.termsReceived, own)) {
      measure(self, chunk);
      flow.termsReceived += lengthAt(chunk.offset(), own);
      flow.terms.add(chunk);
    } else if (chunk.phase() == RESULT
        && isNext(chunk, flow.resultsReceived, flow)
        && (!own.contributes || chunk.offset() < flow.termsSent)) {
      measure(member, chunk);
      flow.resultsReceived += lengthAt(chunk.offset(), flow);
      flow.results.add(chunk);
    } else if (chunk.phase() == Rota.PHASE) {
      rota.receive(member, chunk);
    } else {
      throw new MalformedException("sent a chunk out of order or of the wrong size");
    }
  }

  private void measure(int owner, Chunk chunk) {
    if (chunk.offset() < flows[owner].turnEnd) {
      requireNonNull(surveyor).arrived(owner, chunk.size());
    }
  }

  private boolean isNext(Chunk chunk, long position, Flow range) {
    return chunk.offset() == position
        && position < range.to
        && chunk.size() == lengthAt(position, range) * tensor.dataType().bytes();
  }

  @Override
  boolean step(Sender sender) {
    boolean any = false;
    for (int i = 1; i < flows.length && !empty; i++) {
      int peer = (self + i) % flows.length;
      any |= sendNext(sender, peer);
      any |= agreed && takeResult(flows[peer]);
    }
    if (agreed && !empty) {
      any |= combineNext();
      any |= passTurn(sender);
    }
    return any;
  }

  /** Addends go first, so that results fill the link while the last addends are in flight. */
  private boolean sendNext(Sender sender, int peer) {
    Flow flow = flows[peer];
    boolean term = owesTerms(flow) && isDue(peer);
    boolean result = flow.resultsSent < combined && combined >= release;
    if (!(term || result) || !sender.isWritable(peer)) {
      return false;
    }
    if (term) {
      flow.termsSent += send(sender, peer, TERM, flow.termsSent, flow, tensor);
    } else {
      flow.resultsSent += send(sender, peer, RESULT, flow.resultsSent, own, output);
    }
    return true;
  }

  /** The first probe turn waits until every member has opened, so that a late member does not look like a slow link. */
  private boolean isDue(int peer) {
    return rota.isOver()
        || (agreed && rota.owner() == peer && flows[peer].termsSent < flows[peer].turnEnd);
  }

  private boolean owesTerms(Flow flow) {
    return own.contributes && flow.termsSent < flow.to;
  }

  private int send(Sender sender, int peer, int phase, long position, Flow range, Tensor source) {
    int length = lengthAt(position, range);
    DataType type = tensor.dataType();
    sender.chunk(
        peer,
        phase,
        position,
        length * type.bytes(),
        bytes -> kernels.copy(source.slice(position, length), Tensor.wrap(bytes, type)));
    return length;
  }

  private boolean takeResult(Flow flow) {
    if (flow.results.isEmpty()) {
      return false;
    }
    try (Chunk chunk = flow.results.remove()) {
      Tensor result = Tensor.wrap(chunk.bytes(), tensor.dataType());
      kernels.copy(result, output.slice(chunk.offset(), result.length()));
    }
    return true;
  }

  private boolean combineNext() {
    if (combined == own.to) {
      return false;
    }
    for (Flow flow : flows) {
      // Under gather the result may overwrite our own addend, so that must have been sent to
      // everyone first.
      boolean unsent = gather && own.contributes && flow.termsSent <= combined;
      if (flow != own && (unsent || (flow.contributes && flow.terms.isEmpty()))) {
        return false;
      }
    }
    Tensor out = output.slice(combined, lengthAt(combined, own));
    List<Tensor> terms = new ArrayList<>(flows.length);
    for (Flow flow : flows) {
      if (flow.contributes) {
        terms.add(
            flow == own
                ? (shelf.keeps() ? tensor.slice(combined, out.length()) : out)
                : Tensor.wrap(flow.terms.element().bytes(), tensor.dataType()));
      }
    }
    combiner.combine(combined, terms, out);
    for (Flow flow : flows) {
      if (flow != own && flow.contributes) {
        flow.terms.remove().close();
      }
    }
    combined += out.length();
    return true;
  }

  @Override
  boolean awaits(int peer) {
    Flow flow = flows[peer];
    return !empty
        && ((flow.contributes && flow.termsReceived < own.to)
            || flow.resultsReceived < flow.to
            || rota.awaits(peer));
  }

  @Override
  boolean owes(int peer) {
    return !empty
        && (owesTerms(flows[peer]) || flows[peer].resultsSent < own.to || rota.owes(peer));
  }

  @Override
  Result.Form form() {
    return Result.Form.DENSE;
  }

  @Override
  List<Frame> parts() {
    return parts;
  }

  @Override
  boolean isSettled() {
    boolean settled = combined == own.to;
    for (Flow flow : flows) {
      settled &= flow.results.isEmpty();
    }
    return empty || settled;
  }

  @Override
  void discard() {
    for (Flow flow : flows) {
      for (Queue<Chunk> held : List.of(flow.terms, flow.results)) {
        held.forEach(Chunk::close);
        held.clear();
      }
    }
  }
}
