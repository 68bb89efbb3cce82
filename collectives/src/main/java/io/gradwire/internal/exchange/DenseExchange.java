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
 * Combines whole tensors chunk by chunk, in one of two ways. The result goes to the shelf if that
 * keeps results, so that the input is left for a redo, and otherwise over the input.
 *
 * <ul>
 *   <li>Gather: every member gets every tensor and combines them itself. Half a round trip, and N-1
 *       tensors sent.
 *   <li>Owners: each member combines one range and sends the result to all; a direct reduce-scatter
 *       and all-gather whose phases overlap. One round trip, and 2(N-1)/N tensors sent, as a mean
 *       over members whose {@link Shares} may differ.
 * </ul>
 *
 * <p>A survey sends the same bytes in another order. In each of its turns all send terms to one
 * owner only, and go on when all have its results; what the turns leave follows as usual.
 *
 * <p>It cannot deadlock on the transport's windows: a result is consumed on arrival, and a term as
 * soon as the others' terms for its chunk are there, whether or not its result can be sent yet. A
 * turn needs only the turns before it, whose messages are ahead of its own on every connection.
 */
public final class DenseExchange extends Exchange {
  private static final int TERM = 0;
  private static final int RESULT = 1;

  private static final int MIN_CHUNK_BYTES = 32 * 1024;
  private static final int CHUNKS_PER_RANGE = 32;

  /** Makes a chunk of the result. */
  public interface Combiner {
    /** Is told what each member brings, before any chunk is combined. */
    default void prepare(List<Offer> offers) {}

    /** Whether only one member ever contributes, so that the round is no measure of the links. */
    default boolean hasOneTerm() {
      return false;
    }

    /** Overwrites {@code out}, at {@code offset} of the tensor, from the contributors' terms. */
    void combine(long offset, List<Tensor> terms, Tensor out);
  }

  /** Progress with one member. Positions count elements from the start of the tensor. */
  private static final class Flow {
    final Queue<Chunk> terms = new ArrayDeque<>();
    final Queue<Chunk> results = new ArrayDeque<>();
    long from;
    long to;

    /** Where the part of the range ends that goes in the member's turn. */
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

  /** No result goes until this much is combined. */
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
    // An owner's results start once its first chunk is whole. Under gather nothing waits for one.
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

  /** About how many bytes a member sends for a tensor of this size. */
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
      throw new MalformedException("sent a chunk that is not the next of this round");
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

  /** Terms go first, so that results fill the link while the last terms are on their way. */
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

  /** The first turn waits for every member, so that it does not time who came late. */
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
      // Under gather the result may overwrite our own term, so that must have gone to everyone.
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
