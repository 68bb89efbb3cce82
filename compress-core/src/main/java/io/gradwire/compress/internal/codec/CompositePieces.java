package io.gradwire.compress.internal.codec;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** The step of a {@link CompositeCodec}: the chunks of its sub-codecs, numbered one sub-codec after another. */
final class CompositePieces implements Pieces {
  private final CompositeCodec codec;
  private final List<Member> members;
  private final List<Pieces> cuts;
  private final Routing routing;
  private final List<Place> places = new ArrayList<>();
  private @Nullable Tensor output;
  private List<Tensor> outputs = List.of();

  private record Place(int member, Pieces cut, int piece) {}

  /** The routing applies to the chunks whose own codec has the routing {@code AUTO}. */
  CompositePieces(CompositeCodec codec, List<Member> members, Routing routing, int worldSize) {
    this.codec = codec;
    this.members = members;
    // A codec that cannot merge does not prevent merging the uncompressed parts beside it.
    this.routing = routing == Routing.UNMERGED ? Routing.AUTO : routing;
    cuts = members.stream().map(member -> member.codec().pieces(worldSize)).toList();
    for (int member = 0; member < cuts.size(); member++) {
      for (int piece = 0; piece < cuts.get(member).count(); piece++) {
        places.add(new Place(member, cuts.get(member), piece));
      }
    }
  }

  private List<Tensor> views(Tensor whole) {
    codec.check(whole);
    return members.stream().map(member -> member.parts().in(whole)).toList();
  }

  @Override
  public int count() {
    return places.size();
  }

  @Override
  public boolean isStatistic(int piece) {
    Place place = places.get(piece);
    return place.cut.isStatistic(place.piece);
  }

  @Override
  public Routing routing(int piece) {
    Place place = places.get(piece);
    Routing own = place.cut.routing(place.piece);
    return own == Routing.AUTO ? routing : own;
  }

  @Override
  public int after(int piece) {
    Place place = places.get(piece);
    int earlier = place.cut.after(place.piece);
    return earlier < 0 ? -1 : earlier + piece - place.piece;
  }

  @Override
  public long maxBytes(int piece, long step) {
    Place place = places.get(piece);
    return place.cut.maxBytes(place.piece, step);
  }

  @Override
  public long usualBytes(long step, DataType type) {
    return cuts.stream().mapToLong(cut -> cut.usualBytes(step, type)).sum();
  }

  @Override
  public boolean isFramed() {
    return false;
  }

  /** Begins the largest sub-codec first, after checking that all others accept the gradient, so that a rejection changes no state. */
  @Override
  public @Nullable Frame begin(Tensor gradient, Turn turn) {
    List<Tensor> inputs = views(gradient);
    List<Integer> order =
        IntStream.range(0, members.size())
            .boxed()
            .sorted(Comparator.comparingLong(member -> -inputs.get(member).length()))
            .toList();
    order.stream()
        .skip(1)
        .forEach(member -> members.get(member).codec().requireRoom(inputs.get(member), turn));
    order.forEach(member -> cuts.get(member).begin(inputs.get(member), turn));
    return null;
  }

  @Override
  public void encode(int piece, PagedFrame out) {
    Place place = places.get(piece);
    place.cut.encode(place.piece, out);
  }

  @Override
  public void attempt(long step, int rank, DataType type) {
    cuts.forEach(cut -> cut.attempt(step, rank, type));
  }

  @Override
  public void merge(
      int piece, List<? extends Frame> terms, Weights weights, float worth, PagedFrame out) {
    Place place = places.get(piece);
    place.cut.merge(place.piece, terms, weights, worth, out);
  }

  @Override
  public void decodeAndSum(int piece, List<? extends Frame> terms, Weights weights, Tensor out) {
    if (!out.equals(output)) {
      SegmentedTensor.requireWritable(out);
      outputs = views(out);
      output = out;
    }
    Place place = places.get(piece);
    place.cut.decodeAndSum(place.piece, terms, weights, outputs.get(place.member));
  }

  @Override
  public void commit() {
    cuts.forEach(Pieces::commit);
    outputs = List.of();
    output = null;
  }
}
