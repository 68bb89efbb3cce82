package io.gradwire.internal.exchange;

import io.gradwire.GroupLostException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.ArrayList;
import java.util.List;
import java.util.SortedMap;
import java.util.TreeMap;

/**
 * The result of a finished round. It is the same on every member, and can be forwarded to a member
 * that did not finish.
 *
 * <p>The parts are sent separately, after this header:
 *
 * <pre>
 * | number u64 | view u32 | format enum | list of ranks u32 | list of contributions |
 * </pre>
 *
 * @param view the view in which the round finished, whose members are {@code ranks}
 * @param contributions one for each rank
 * @param parts the data, which is valid until this member's next round
 */
public record RoundResult(
    long number,
    int view,
    List<Integer> ranks,
    List<RoundContributionMetadata> contributions,
    Format format,
    List<Frame> parts) {
  private static final int COPY_ELEMENTS = 1 << 16;

  /** What the parts hold. The ordinal is the code on the wire. */
  public enum Format {
    /** One frame for each rank. */
    FRAMES,
    /** The combined tensor, or no part if it was combined in place. */
    DENSE,
    /** One {@link SerializedRoundResult}. */
    CHUNKS
  }

  public boolean hasContributors() {
    return contributions.stream().anyMatch(RoundContributionMetadata::contributes);
  }

  public boolean hasContributor(int rank) {
    int member = ranks.indexOf(rank);
    return member >= 0 && contributions.get(member).contributes();
  }

  /** Returns the ranks that joined the group in this round. */
  public List<Integer> joinedRanks() {
    List<Integer> joined = new ArrayList<>(0);
    for (int member = 0; member < ranks.size(); member++) {
      if (contributions.get(member).joins()) {
        joined.add(ranks.get(member));
      }
    }
    return joined;
  }

  /** Copies a dense result to the tensor, unless it was combined there in place. */
  public void copyTo(Tensor tensor, Kernels kernels) {
    long bytes = tensor.length() * tensor.dataType().bytes();
    if (format != Format.DENSE || (!parts.isEmpty() && parts.get(0).size() != bytes)) {
      throw mismatchError();
    }
    if (parts.isEmpty()) {
      return;
    }
    if (parts.get(0) instanceof PagedFrame whole) {
      kernels.copy(whole.asTensor(0, tensor.length(), tensor.dataType()), tensor);
      return;
    }
    // A forwarded result may have been spooled to a file, so copy it through a small buffer.
    int elementBytes = tensor.dataType().bytes();
    PagedFrame buffer = new PagedFrame();
    for (long offset = 0; offset < tensor.length(); offset += COPY_ELEMENTS) {
      long count = Math.min(COPY_ELEMENTS, tensor.length() - offset);
      buffer.copyFrom(parts.get(0), offset * elementBytes, count * elementBytes);
      kernels.copy(buffer.asTensor(0, count, tensor.dataType()), tensor.slice(offset, count));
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
    if (format != Format.FRAMES) {
      throw mismatchError();
    }
    SortedMap<Integer, Frame> frames = new TreeMap<>();
    for (int member = 0; member < ranks.size(); member++) {
      if (contributions.get(member).contributes()) {
        frames.put(ranks.get(member), onHeap(parts.get(member)));
      }
    }
    return frames;
  }

  GroupLostException mismatchError() {
    return RoundRunner.protocolError(
        "round " + number + ": a member",
        new MalformedMessageException("forwarded a result that does not match the call"));
  }

  /** Writes every field except the parts. */
  @SuppressWarnings("EnumOrdinal")
  public void write(ByteBuf out) {
    out.writeLongLE(number).writeIntLE(view).writeByte(format.ordinal());
    WireReader.writeList(out, ranks, out::writeIntLE);
    WireReader.writeList(out, contributions, contribution -> contribution.write(out));
  }

  public static RoundResult read(WireReader in, List<Frame> parts) {
    long number = in.readLong();
    int view = in.readInt();
    Format format = in.readOrdinal(Format.values());
    List<Integer> ranks = in.readList(in::readInt);
    List<RoundContributionMetadata> contributions =
        in.readList(() -> RoundContributionMetadata.read(in));
    boolean ascending =
        ranks.equals(
            ranks.stream()
                .filter(rank -> rank >= 0 && rank < WorkerSettings.MAX_SIZE)
                .distinct()
                .sorted()
                .toList());
    if (!ascending
        || ranks.isEmpty()
        || contributions.size() != ranks.size()
        || parts.size() != (format == Format.FRAMES ? ranks.size() : 1)) {
      throw new MalformedMessageException("forwarded a malformed result");
    }
    return new RoundResult(number, view, ranks, contributions, format, parts);
  }
}
