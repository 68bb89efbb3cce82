package io.gradwire.internal.call;

import io.gradwire.MismatchException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.exchange.Route;
import io.gradwire.internal.exchange.Seating;
import java.util.List;
import java.util.Locale;
import java.util.stream.Stream;

/** The all-to-all collective: each member sends a separate tensor to every member. Only the sender and the receiver of a tensor know its length, so each pair compares lengths directly. With W ranks, chunk i from rank s to rank t has the number (iW + s)W + t. */
public final class AllToAll extends SingleCall {
  private final Call call;
  private final Shards inputs;
  private final Shards outputs;

  public AllToAll(Caller caller, List<? extends Tensor> inputs, List<? extends Tensor> outputs) {
    super(caller);
    DataType type = inputs.isEmpty() ? DataType.FLOAT32 : inputs.get(0).dataType();
    this.inputs = new Shards(caller.byRank("inputs", inputs, type, false), coder);
    this.outputs = new Shards(caller.byRank("outputs", outputs, type, true), coder);
    caller.requireOwnLength(
        "input for itself", inputs.get(caller.rank()), "outputs", this.outputs.tensors);
    call = coder.call("allToAll").with("tensors of " + type, "pass the same type on every rank");
  }

  @Override
  public Call door() {
    return call;
  }

  @Override
  public Outcome outcome() {
    return Outcome.PRIVATE;
  }

  @Override
  public List<Route> routes(Seating seating) {
    int self = seating.self();
    int size = caller.size();
    int rank = caller.rank();
    Stream<Route> sent =
        inputs
            .routes(
                seating,
                (piece, member, turn) ->
                    Route.from(
                        (piece / size * size + rank) * size + piece % size, self, member, turn))
            .stream();
    Stream<Route> received =
        outputs
            .routes(
                seating,
                (piece, member, turn) -> Route.from(piece * size + rank, member, self, turn))
            .stream();
    return Stream.concat(sent, received.filter(route -> route.source() != self)).toList();
  }

  /** Converts the number of a chunk for this rank to its number within {@code outputs}. */
  private long received(long piece) {
    return piece / caller.size();
  }

  @Override
  public long maxBytes(long piece) {
    return coder.maxBytes(outputs.length(received(piece)));
  }

  @Override
  public void encode(long piece, PagedFrame out) {
    int size = caller.size();
    encode(piece, inputs.in(piece / size / size * size + piece % size), null, out);
  }

  @Override
  public void deliver(long piece, List<Term> terms) {
    watch.decoding(() -> coder.copy(terms, outputs.in(received(piece))));
  }

  @Override
  public boolean hasClaims() {
    return true;
  }

  @Override
  public Claim claimFor(int rank) {
    return new Claim(inputs.tensors.get(rank).length(), outputs.tensors.get(rank).length());
  }

  @Override
  public void checkClaim(int rank, Claim theirs) {
    Claim ours = claimFor(rank);
    requireSame(rank, theirs.has(), caller.rank(), ours.expects());
    requireSame(caller.rank(), ours.has(), rank, theirs.expects());
  }

  private static void requireSame(int from, long has, int to, long expects) {
    if (has != expects) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "allToAll: rank %d has %d elements for rank %d, but that expects %d; give an output"
                  + " the length of its sender's input",
              from,
              has,
              to,
              expects));
    }
  }

  @Override
  void complete(Result result) {
    super.complete(result);
    clearAbsent(result, outputs.tensors);
  }
}
