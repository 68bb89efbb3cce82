package io.gradwire.server.internal.state;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CorruptTermException;
import io.gradwire.compress.internal.codec.FrameCodec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.call.Share;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.server.internal.store.Upload;
import io.gradwire.server.internal.terms.Codecs;
import io.gradwire.server.internal.terms.Declaration;
import io.gradwire.server.internal.terms.Range;
import io.gradwire.server.internal.terms.Rule;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Decodes pushes and sums them in the order given, for a {@link Ledger}. Its memory does not grow with the number of pushes. */
final class Intake {
  /** Frames up to this total size are summed in one pass, even if the range is smaller. */
  private static final long LEAST_BATCH_BYTES = 1 << 18;

  private final Declaration declaration;
  private final Range range;
  private final Kernels kernels;
  private final FrameCodec codec;
  private final Tensor mean;
  private final PagedFrame loaded = new PagedFrame();
  private @Nullable Tensor term;

  Intake(Declaration declaration, Range range, Kernels kernels, KernelChoice choice) {
    this.declaration = declaration;
    this.range = range;
    this.kernels = kernels;
    codec = Codecs.open(declaration.pushes(), range, choice);
    mean = SegmentedTensor.zeros(range.length());
  }

  long maxFrameBytes() {
    return codec.maxFrameBytes(0);
  }

  /** The tensor that holds the result of {@link #combine}. */
  Tensor mean() {
    return mean;
  }

  /**
   * Sums the frames of the contributing pushes, with the same bits as an all-reduce.
   * @return whether the result is finite and small enough to apply
   * @throws CorruptTermException if a frame is corrupt; it gives the frame's index
   */
  boolean combine(List<Offer> offers, List<Upload> frames) {
    boolean adds = declaration.rule().kind() == Rule.Kind.SUM;
    Weights weights = adds ? Weights.sum(frames.size(), 1) : Share.weights(offers);
    if (frames.size() == 1) {
      codec.decodeAndSum(List.of(frames.get(0).load(() -> loaded)), weights, mean);
    } else if (frames.stream().mapToLong(Frame::size).sum()
        <= Math.max(LEAST_BATCH_BYTES, Math.max(range.bytes(), 2 * maxFrameBytes()))) {
      codec.decodeAndSum(
          frames.stream().map(frame -> frame.load(PagedFrame::new)).toList(), weights, mean);
    } else {
      fold(frames, weights);
    }
    return kernels.maxMagnitude(mean) <= declaration.rule().maxApplied();
  }

  private void fold(List<Upload> frames, Weights weights) {
    Tensor next = term == null ? SegmentedTensor.zeros(range.length()) : term;
    term = next;
    Weights plain = Weights.mean(frames.size());
    kernels.clear(mean);
    for (int i = 0; i < frames.size(); i++) {
      try {
        codec.decompress(frames.get(i).load(() -> loaded), next);
      } catch (CorruptFrameException e) {
        throw new CorruptTermException(i, e);
      }
      add(range.gradients(), next, weights.stage(i), i == 0);
      add(range.statistics(), next, plain.stage(i), i == 0);
    }
  }

  private void add(PartView parts, Tensor next, Weights stage, boolean first) {
    Tensor sum = parts.in(mean);
    kernels.sum(first ? List.of(parts.in(next)) : List.of(sum, parts.in(next)), stage, sum);
  }

  void close() {
    codec.close();
  }
}
