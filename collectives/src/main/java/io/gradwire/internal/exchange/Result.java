package io.gradwire.internal.exchange;

import io.gradwire.GroupLostException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;
import java.util.ArrayList;
import java.util.List;
import java.util.SortedMap;
import java.util.TreeMap;

/**
 * What a finished round leaves, which is the same on every member and can be passed on to one that
 * did not finish.
 *
 * @param view the view in which it was finished, with its {@code ranks}
 * @param offers one for each rank
 * @param dense whether the one part is the combined tensor, and not a frame for each rank. A tensor
 *     that was combined in place leaves no part.
 * @param parts valid until the member's next round
 */
public record Result(
    long number,
    int view,
    List<Integer> ranks,
    List<Offer> offers,
    boolean dense,
    List<Frame> parts) {
  public boolean hasContributors() {
    return offers.stream().anyMatch(Offer::contributes);
  }

  /** The ranks whose first round this is. */
  public List<Integer> joined() {
    List<Integer> joined = new ArrayList<>(0);
    for (int member = 0; member < ranks.size(); member++) {
      if (offers.get(member).joins()) {
        joined.add(ranks.get(member));
      }
    }
    return joined;
  }

  /** Copies a dense result to its tensor, unless it was combined there. */
  public void copyTo(Tensor tensor, Kernels kernels) {
    long bytes = tensor.length() * tensor.dataType().bytes();
    if (!dense || (!parts.isEmpty() && parts.get(0).size() != bytes)) {
      throw misfit();
    }
    if (!parts.isEmpty()) {
      kernels.copy(
          PagedFrame.cast(parts.get(0)).asTensor(0, tensor.length(), tensor.dataType()), tensor);
    }
  }

  /** The contributors' frames, by rank. */
  public SortedMap<Integer, Frame> frames() {
    if (dense) {
      throw misfit();
    }
    SortedMap<Integer, Frame> frames = new TreeMap<>();
    for (int member = 0; member < ranks.size(); member++) {
      if (offers.get(member).contributes()) {
        frames.put(ranks.get(member), parts.get(member));
      }
    }
    return frames;
  }

  private GroupLostException misfit() {
    return new GroupLostException(
        "round "
            + number
            + ": a member passed on a result that does not fit the call; this is a fault of"
            + " gradwire or of the network, so please report it");
  }

  /** Writes all but the parts. */
  public void write(ByteBuf out) {
    out.writeLongLE(number).writeIntLE(view).writeBoolean(dense);
    Fields.writeList(out, ranks, out::writeIntLE);
    Fields.writeList(out, offers, offer -> offer.write(out));
  }

  public static Result read(Fields in, List<Frame> parts) {
    long number = in.i64();
    int view = in.i32();
    boolean dense = in.flag();
    List<Integer> ranks = in.list(in::i32);
    List<Offer> offers = in.list(() -> Offer.read(in));
    boolean ascending =
        ranks.equals(
            ranks.stream()
                .filter(rank -> rank >= 0 && rank < Settings.MAX_SIZE)
                .distinct()
                .sorted()
                .toList());
    if (!ascending
        || ranks.isEmpty()
        || offers.size() != ranks.size()
        || parts.size() != (dense ? 1 : ranks.size())) {
      throw new MalformedException("passed on a malformed result");
    }
    return new Result(number, view, ranks, offers, dense, parts);
  }
}
