package io.gradwire.internal.call;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.Bundle;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.exchange.Route;
import io.gradwire.internal.exchange.Seating;
import java.util.List;

/** The all-gather collective: every member receives every member's input. With a quantizing codec this is ZeRO++'s qwZ. */
public final class AllGather extends SingleCall {
  private final Call call;
  private final Tensor input;
  private final Shards outputs;

  public AllGather(Caller caller, Tensor input, List<? extends Tensor> outputs) {
    this(caller, input, outputs, outputs.stream().map(List::<Tensor>of).toList());
  }

  /** Gathers several parts from each rank, without letting a codec block span two parts. */
  public static AllGather ofParts(Caller caller, Tensor input, List<List<Tensor>> outputs) {
    return new AllGather(caller, input, Shards.joined(outputs), outputs);
  }

  private AllGather(
      Caller caller, Tensor input, List<? extends Tensor> outputs, List<List<Tensor>> parts) {
    super(caller);
    List<Tensor> checked =
        caller.byRank("outputs", outputs, SegmentedTensor.cast(input).dataType(), true);
    caller.requireOwnLength("input", input, "outputs", checked);
    call = Caller.withLengths(coder.call("allGather"), checked);
    this.input = input;
    this.outputs = new Shards(checked, parts, coder);
  }

  @Override
  public Call door() {
    return call;
  }

  @Override
  long maxResultBytes() {
    long length = outputs.tensors.stream().mapToLong(Tensor::length).sum();
    long slack = outputs.count() * coder.maxBytes(coder.codec.blockLength());
    return Bundle.maxBytes(outputs.count(), coder.maxBytes(length) + slack, 1);
  }

  @Override
  public Outcome outcome() {
    return Outcome.SHARED;
  }

  @Override
  public List<Route> routes(Seating seating) {
    return outputs.routes(
        seating, (piece, member, turn) -> Route.from(piece, member, Route.ALL, turn));
  }

  @Override
  public long maxBytes(long piece) {
    return coder.maxBytes(outputs.length(piece));
  }

  @Override
  public void encode(long piece, PagedFrame out) {
    encode(piece, outputs.in(input, piece), null, out);
  }

  @Override
  public void deliver(long piece, List<Term> terms) {
    watch.decoding(() -> coder.copy(terms, outputs.in(piece)));
  }

  @Override
  void complete(Result result) {
    super.complete(result);
    clearAbsent(result, outputs.tensors);
  }
}
