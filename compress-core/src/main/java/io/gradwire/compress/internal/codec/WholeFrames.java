package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameHeader;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Packs the chunks of a step into one frame and back, for a {@link CompositeCodec} that is used as a standalone compressor. The frame is a header, and then each chunk's size as a u64 followed by its bytes. */
final class WholeFrames {
  private static final int COPY_BYTES = 1 << 16;

  private final Pieces pieces;
  private final Layout layout;
  private final int fingerprint;
  private final Kernels kernels;
  private final PagedFrame frame = new PagedFrame();
  private final List<PagedFrame> terms = new ArrayList<>(List.of(new PagedFrame()));
  private final ByteBuffer buffer = ByteBuffer.allocate(COPY_BYTES).order(ByteOrder.LITTLE_ENDIAN);

  /** Receives the decoded chunks, so that the output is untouched if a later chunk is corrupt. */
  private @Nullable Tensor decoded;

  WholeFrames(Pieces pieces, Layout layout, int fingerprint, Kernels kernels) {
    this.pieces = pieces;
    this.layout = layout;
    this.fingerprint = fingerprint;
    this.kernels = kernels;
  }

  long maxBytes(long step) {
    return FrameHeader.BYTES
        + IntStream.range(0, pieces.count())
            .mapToLong(piece -> Long.BYTES + pieces.maxBytes(piece, step))
            .sum();
  }

  Frame encode(Tensor tensor, Pieces.Turn turn) {
    pieces.begin(tensor, turn);
    pieces.attempt(turn.step(), turn.rank(), tensor.dataType());
    frame.resize(maxBytes(turn.step()));
    new FrameHeader(DataType.FLOAT32, 1).write(frame, fingerprint);
    long at = FrameHeader.BYTES;
    PagedFrame term = terms.get(0);
    for (int piece = 0; piece < pieces.count(); piece++) {
      pieces.encode(piece, term);
      frame.write(at, buffer.clear().putLong(term.size()).flip());
      copy(term, 0, frame, at + Long.BYTES, term.size());
      at += Long.BYTES + term.size();
    }
    frame.truncate(at);
    pieces.commit();
    return frame;
  }

  void decodeAndSum(List<? extends Frame> frames, Weights weights, Tensor out) {
    SegmentedTensor.requireWritable(out);
    if (frames.isEmpty()) {
      kernels.clear(out);
      return;
    }
    CorruptTermException.checkEach(frames, (source, term) -> checkOutline(source));
    while (terms.size() < frames.size()) {
      terms.add(new PagedFrame());
    }
    kernels.follow(out);
    Tensor sum = decoded == null ? kernels.allocate(layout.length()) : kernels.adopt(decoded);
    decoded = sum;
    long[] at = new long[frames.size()];
    Arrays.fill(at, FrameHeader.BYTES);
    for (int piece = 0; piece < pieces.count(); piece++) {
      for (int term = 0; term < at.length; term++) {
        long size = sizeAt(frames.get(term), at[term]);
        terms.get(term).resizeKeepingRoom(size);
        copy(frames.get(term), at[term] + Long.BYTES, terms.get(term), 0, size);
        at[term] += Long.BYTES + size;
      }
      pieces.decodeAndSum(
          piece,
          terms.subList(0, at.length),
          pieces.isStatistic(piece) ? Weights.mean(at.length) : weights,
          sum);
    }
    kernels.copy(sum, out);
  }

  private void checkOutline(PagedFrame source) {
    FrameHeader header = FrameHeader.read(source, fingerprint);
    if (header.type() != DataType.FLOAT32 || header.density() != 1) {
      throw new CorruptFrameException("the frame's header is damaged");
    }
    long at = FrameHeader.BYTES;
    for (int piece = 0; piece < pieces.count(); piece++) {
      at += Long.BYTES + sizeAt(source, at);
    }
    if (at != source.size()) {
      throw new CorruptFrameException("the frame has extra bytes after its last chunk");
    }
  }

  private long sizeAt(Frame source, long at) {
    long left = source.size() - at - Long.BYTES;
    if (left >= 0) {
      source.read(at, buffer.clear().limit(Long.BYTES));
      long size = buffer.getLong(0);
      if (size >= 0 && size <= left) {
        return size;
      }
    }
    throw new CorruptFrameException("the frame is cut off after " + source.size() + " bytes");
  }

  private void copy(Frame from, long fromAt, PagedFrame to, long toAt, long size) {
    for (long done = 0; done < size; done += COPY_BYTES) {
      from.read(fromAt + done, buffer.clear().limit((int) Math.min(COPY_BYTES, size - done)));
      to.write(toAt + done, buffer.flip());
    }
  }
}
