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
 * The result of a finished round. It is the same on every member, and can be forwarded to a member that did not finish.
 * @param view the view in which the round finished, whose members are {@code ranks}
 * @param offers one for each rank
 * @param parts the data, which is valid until this member's next round
 */
public record Result(
    long number, int view, List<Integer> ranks, List<Offer> offers, Form form, List<Frame> parts) {
  private static final int PIECE_ELEMENTS = 1 << 16;

  /** What the parts hold. The ordinal is the code on the wire. */
  public enum Form {
    /** One frame for each rank. */
    FRAMES,
    /** The combined tensor, or no part if it was combined in place. */
    DENSE,
    /** One {@link Bundle}. */
    PIECES
  }

  public boolean hasContributors() {
    return offers.stream().anyMatch(Offer::contributes);
  }

  public boolean hasContributor(int rank) {
    int member = ranks.indexOf(rank);
    return member >= 0 && offers.get(member).contributes();
  }

  /** Returns the ranks that joined the group in this round. */
  public List<Integer> joined() {
    List<Integer> joined = new ArrayList<>(0);
    for (int member = 0; member < ranks.size(); member++) {
      if (offers.get(member).joins()) {
        joined.add(ranks.get(member));
      }
    }
    return joined;
  }

  /** Copies a dense result to the tensor, unless it was combined there in place. */
  public void copyTo(Tensor tensor, Kernels kernels) {
    long bytes = tensor.length() * tensor.dataType().bytes();
    if (form != Form.DENSE || (!parts.isEmpty() && parts.get(0).size() != bytes)) {
      throw misfit();
    }
    if (parts.isEmpty()) {
      return;
    }
    if (parts.get(0) instanceof PagedFrame whole) {
      kernels.copy(whole.asTensor(0, tensor.length(), tensor.dataType()), tensor);
      return;
    }
    // A forwarded result may have been spooled to a file, so copy it through a small buffer.
    int width = tensor.dataType().bytes();
    PagedFrame piece = new PagedFrame();
    for (long at = 0; at < tensor.length(); at += PIECE_ELEMENTS) {
      long count = Math.min(PIECE_ELEMENTS, tensor.length() - at);
      piece.copyFrom(parts.get(0), at * width, count * width);
      kernels.copy(piece.asTensor(0, count, tensor.dataType()), tensor.slice(at, count));
    }
  }

  /** Codecs can decode only frames that are on the heap. */
  private static Frame onHeap(Frame frame) {
    if (frame instanceof PagedFrame) {
      return frame;
    }
    PagedFrame copy = new PagedFrame();
    copy.copyFrom(frame);
    return copy;
  }

  /** Returns the contributors' frames, by rank. */
  public SortedMap<Integer, Frame> frames() {
    if (form != Form.FRAMES) {
      throw misfit();
    }
    SortedMap<Integer, Frame> frames = new TreeMap<>();
    for (int member = 0; member < ranks.size(); member++) {
      if (offers.get(member).contributes()) {
        frames.put(ranks.get(member), onHeap(parts.get(member)));
      }
    }
    return frames;
  }

  GroupLostException misfit() {
    return Rounds.blame(
        "round " + number + ": a member",
        new MalformedException("forwarded a result that does not match the call"));
  }

  /** Writes every field except the parts. */
  @SuppressWarnings("EnumOrdinal")
  public void write(ByteBuf out) {
    out.writeLongLE(number).writeIntLE(view).writeByte(form.ordinal());
    Fields.writeList(out, ranks, out::writeIntLE);
    Fields.writeList(out, offers, offer -> offer.write(out));
  }

  public static Result read(Fields in, List<Frame> parts) {
    long number = in.i64();
    int view = in.i32();
    Form form = in.oneOf(Form.values());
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
        || parts.size() != (form == Form.FRAMES ? ranks.size() : 1)) {
      throw new MalformedException("forwarded a malformed result");
    }
    return new Result(number, view, ranks, offers, form, parts);
  }
}
