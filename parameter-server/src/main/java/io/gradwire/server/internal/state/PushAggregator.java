package io.gradwire.server.internal.state;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.RoundContribution;
import io.gradwire.server.internal.config.ServerCodecs;
import io.gradwire.server.internal.config.ShardRange;
import io.gradwire.server.internal.config.TensorDescriptor;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.server.internal.store.RequestBody;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Decodes pushes and sums them in the order given, for a {@link ShardState}. Its memory does not
 * grow with the number of pushes.
 */
final class PushAggregator {
  /** Frames up to this total size are summed in one pass, even if the range is smaller. */
  private static final long MIN_BATCH_BYTES = 1 << 18;

  private final TensorDescriptor descriptor;
  private final ShardRange range;
  private final Kernels kernels;
  private final StatefulCodec codec;
  private final Tensor mean;
  private final PagedFrame loaded = new PagedFrame();
  private @Nullable Tensor addend;

  PushAggregator(
      TensorDescriptor descriptor, ShardRange range, Kernels kernels, KernelChoice kernelChoice) {
    this.descriptor = descriptor;
    this.range = range;
    this.kernels = kernels;
    codec = ServerCodecs.open(descriptor.pushes(), range, kernelChoice);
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
   *
   * @return whether the result is finite and small enough to apply
   * @throws CorruptAddendException if a frame is corrupt; it gives the frame's index
   */
  boolean combine(List<RoundContribution> contributions, List<RequestBody> frames) {
    boolean isSum = descriptor.rule().kind() == UpdateRuleSpec.Kind.SUM;
    SumCoefficients coefficients =
        isSum
            ? SumCoefficients.sum(frames.size(), 1)
            : RoundContribution.coefficients(contributions);
    if (frames.size() == 1) {
      codec.decodeAndSum(List.of(frames.get(0).load(() -> loaded)), coefficients, mean);
    } else if (frames.stream().mapToLong(Frame::size).sum()
        <= Math.max(MIN_BATCH_BYTES, Math.max(range.bytes(), 2 * maxFrameBytes()))) {
      codec.decodeAndSum(
          frames.stream().map(frame -> frame.load(PagedFrame::new)).toList(), coefficients, mean);
    } else {
      sumOneByOne(frames, coefficients);
    }
    return kernels.maxMagnitude(mean) <= descriptor.rule().maxApplied();
  }

  private void sumOneByOne(List<RequestBody> frames, SumCoefficients coefficients) {
    Tensor next = addend == null ? SegmentedTensor.zeros(range.length()) : addend;
    addend = next;
    SumCoefficients equalWeights = SumCoefficients.mean(frames.size());
    kernels.clear(mean);
    for (int i = 0; i < frames.size(); i++) {
      try {
        codec.decompress(frames.get(i).load(() -> loaded), next);
      } catch (CorruptFrameException e) {
        throw new CorruptAddendException(i, e);
      }
      add(range.gradients(), next, coefficients.incrementalStep(i), i == 0);
      add(range.statistics(), next, equalWeights.incrementalStep(i), i == 0);
    }
  }

  private void add(PartView parts, Tensor next, SumCoefficients stage, boolean first) {
    Tensor sum = parts.view(mean);
    kernels.sum(first ? List.of(parts.view(next)) : List.of(sum, parts.view(next)), stage, sum);
  }

  void close() {
    codec.close();
  }
}
