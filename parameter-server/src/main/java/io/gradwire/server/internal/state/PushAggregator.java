package io.gradwire.server.internal.state;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.server.internal.config.ServerCodecs;
import io.gradwire.server.internal.config.ServerShardRange;
import io.gradwire.server.internal.config.ServerTensorDescriptor;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.server.internal.store.RequestBody;
import io.gradwire.server.internal.store.ServerFrameSerializer;
import io.gradwire.server.internal.wire.ServerWireFields;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Decodes pushes and sums them in the order given, for a {@link ServerShardState}. Its memory does
 * not grow with the number of pushes.
 */
public final class PushAggregator {
  /** Frames up to this total size are summed in one pass, even if the range is smaller. */
  private static final long MIN_BATCH_BYTES = 1 << 18;

  /** A round with more frames than this is logged as their sum. */
  private static final int MAX_LOGGED_FRAMES = 256;

  private static final String CONTRIBUTIONS = "update/offers";
  private static final String MEAN = "update/mean";
  private static final String FRAME = "update/frame/";

  private final ServerTensorDescriptor descriptor;
  private final ServerShardRange range;
  private final Kernels kernels;
  private final StatefulCodec codec;
  private final Tensor mean;
  private final PagedFrame loaded = new PagedFrame();
  private @Nullable Tensor addend;
  private List<RoundContributionMetadata> contributions = List.of();
  private List<RequestBody> frames = List.of();

  PushAggregator(
      ServerTensorDescriptor descriptor,
      ServerShardRange range,
      Kernels kernels,
      KernelChoice kernelChoice) {
    this.descriptor = descriptor;
    this.range = range;
    this.kernels = kernels;
    codec = ServerCodecs.open(descriptor.pushes(), range, kernelChoice);
    mean = SegmentedTensor.zeros(range.length());
  }

  public long maxFrameBytes() {
    return codec.maxFrameBytes(0);
  }

  /** Returns the result of {@link #combine}, and lets go of its frames. */
  Tensor takeMean() {
    frames = List.of();
    return mean;
  }

  /**
   * Sums the frames of the contributing pushes, with the same bits as an all-reduce.
   *
   * @return whether the result is finite and small enough to apply
   * @throws CorruptAddendException if a frame is corrupt; it gives the frame's index
   */
  public boolean combine(List<RoundContributionMetadata> pushed, List<RequestBody> pushedFrames) {
    contributions = pushed;
    frames = pushedFrames;
    boolean isSum = descriptor.rule().kind() == UpdateRuleSpec.Kind.SUM;
    SumCoefficients coefficients =
        isSum
            ? SumCoefficients.sum(frames.size(), 1)
            : RoundContributionMetadata.coefficients(contributions);
    if (frames.size() == 1) {
      codec.decodeAndSum(List.of(frames.get(0).load(() -> loaded)), coefficients, mean);
    } else if (frameBytes()
        <= Math.max(MIN_BATCH_BYTES, Math.max(range.bytes(), 2 * maxFrameBytes()))) {
      codec.decodeAndSum(
          frames.stream().map(frame -> frame.load(PagedFrame::new)).toList(), coefficients, mean);
    } else {
      sumOneByOne(coefficients);
    }
    return kernels.maxMagnitude(mean) <= descriptor.rule().maxApplied();
  }

  private long frameBytes() {
    return frames.stream().mapToLong(Frame::size).sum();
  }

  private void sumOneByOne(SumCoefficients coefficients) {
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

  /** Logs the pushes that were last combined, or their sum if that is smaller. */
  void save(CheckpointWriter out) {
    if (frames.size() > MAX_LOGGED_FRAMES || frameBytes() > range.bytes()) {
      out.put(MEAN, mean);
      return;
    }
    out.put(
        CONTRIBUTIONS,
        ServerWireFields.encodeList(contributions, RoundContributionMetadata::write));
    for (int i = 0; i < frames.size(); i++) {
      ServerFrameSerializer.put(out, FRAME + i, frames.get(i));
    }
  }

  void load(CheckpointEntryReader in) {
    if (in.has(MEAN)) {
      in.read(MEAN, mean);
      return;
    }
    List<RoundContributionMetadata> logged =
        ServerWireFields.decodeList(in.bytes(CONTRIBUTIONS), RoundContributionMetadata::read);
    List<RequestBody> loggedFrames = new ArrayList<>();
    long count = logged.stream().filter(RoundContributionMetadata::contributes).count();
    for (int i = 0; i < count; i++) {
      loggedFrames.add(
          new RequestBody.InMemory(ServerFrameSerializer.read(in, FRAME + i), () -> {}));
    }
    combine(logged, loggedFrames);
  }

  void close() {
    codec.close();
  }
}
