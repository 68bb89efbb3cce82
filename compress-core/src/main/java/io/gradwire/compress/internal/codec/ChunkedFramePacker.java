package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.CodecFrameHeader;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * Packs the chunks of a step into one frame and back, for a {@link StatefulCodec} that has no frame
 * format of its own. The frame is a header, and then each chunk's size as a u64 followed by its
 * bytes.
 *
 * <p>The header has type 0 and density 1, and the sub-codecs' chunks follow in order. {@code
 * LowRankCodec} and {@code CustomCodecAdapter} describe their chunks.
 */
final class ChunkedFramePacker {
  private final StatefulCodec codec;
  private final int fingerprint;
  private final PagedFrame frame = new PagedFrame();
  private final List<PagedFrame> addends = new ArrayList<>(List.of(new PagedFrame()));
  private final ByteBuffer buffer = ByteBuffer.allocate(Long.BYTES).order(ByteOrder.LITTLE_ENDIAN);

  /** Receives the decoded chunks, so that the output is untouched if a later chunk is corrupt. */
  private Tensor decoded = SegmentedTensor.zeros(0);

  ChunkedFramePacker(StatefulCodec codec, int fingerprint) {
    this.codec = codec;
    this.fingerprint = fingerprint;
  }

  static long maxBytes(List<CodecChunk> chunks, long step) {
    return CodecFrameHeader.BYTES
        + chunks.stream().mapToLong(chunk -> Long.BYTES + chunk.maxBytes(step)).sum();
  }

  Frame encode(Tensor tensor, StatefulCodec.StepParams params) {
    codec.begin(tensor, params);
    frame.resize(maxBytes(codec.chunks, params.step()));
    new CodecFrameHeader(DataType.FLOAT32, 1).write(frame, fingerprint);
    long at = CodecFrameHeader.BYTES;
    PagedFrame addend = addends.get(0);
    for (CodecChunk chunk : codec.chunks) {
      chunk.encode(addend);
      frame.write(at, buffer.clear().putLong(addend.size()).flip());
      frame.write(at + Long.BYTES, addend, 0, addend.size());
      at += Long.BYTES + addend.size();
    }
    frame.truncate(at);
    codec.commit();
    return frame;
  }

  void decodeAndSum(List<? extends Frame> frames, SumCoefficients coefficients, Tensor out) {
    Kernels kernels = codec.kernels;
    if (frames.isEmpty()) {
      kernels.clear(out);
      return;
    }
    CorruptAddendException.checkEach(frames, (source, addend) -> checkStructure(source));
    while (addends.size() < frames.size()) {
      addends.add(new PagedFrame());
    }
    kernels.useDeviceOf(out);
    decoded = kernels.ensureLength(out.length(), 0, decoded);
    codec.beginAttempt(0, 0, decoded);
    long[] at = new long[frames.size()];
    Arrays.fill(at, CodecFrameHeader.BYTES);
    for (CodecChunk chunk : codec.chunks) {
      for (int addend = 0; addend < at.length; addend++) {
        long size = sizeAt(frames.get(addend), at[addend]);
        addends.get(addend).resizeKeepingCapacity(size);
        addends.get(addend).write(0, frames.get(addend), at[addend] + Long.BYTES, size);
        at[addend] += Long.BYTES + size;
      }
      chunk.decodeAndSum(
          addends.subList(0, at.length),
          chunk.isStatistic() ? SumCoefficients.mean(at.length) : coefficients);
    }
    kernels.copy(decoded, out);
  }

  private void checkStructure(PagedFrame source) {
    CodecFrameHeader header = CodecFrameHeader.read(source, fingerprint);
    if (header.type() != DataType.FLOAT32 || header.density() != 1) {
      throw new CorruptFrameException("the frame's header is damaged");
    }
    long at = CodecFrameHeader.BYTES;
    for (int chunk = 0; chunk < codec.chunks.size(); chunk++) {
      at += Long.BYTES + sizeAt(source, at);
    }
    if (at != source.size()) {
      throw new CorruptFrameException("the frame has extra bytes after its last chunk");
    }
  }

  private long sizeAt(Frame source, long at) {
    long left = source.size() - at - Long.BYTES;
    if (left >= 0) {
      source.read(at, buffer.clear());
      long size = buffer.getLong(0);
      if (size >= 0 && size <= left) {
        return size;
      }
    }
    throw new CorruptFrameException("the frame is cut off after " + source.size() + " bytes");
  }
}
