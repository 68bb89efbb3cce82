package io.gradwire.internal.call;

import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.codec.ExchangeMode;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.composite.PerLayerSpec;
import io.gradwire.compress.internal.codec.sparse.SparseSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.exchange.AlgorithmSelector;
import io.gradwire.internal.exchange.AllGatherExchange;
import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.internal.exchange.ExchangePayload;
import io.gradwire.internal.exchange.GroupTopology;
import io.gradwire.internal.exchange.RoundBufferPool;
import io.gradwire.internal.exchange.RoundContribution;
import io.gradwire.internal.exchange.RoundExchange;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.exchange.RoundRunner;
import io.gradwire.internal.exchange.RoutedChunkExchange;
import io.gradwire.internal.exchange.SerializedResult;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.SpooledFrame;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.List;
import java.util.Locale;
import java.util.SortedMap;
import org.jspecify.annotations.Nullable;

/**
 * Averages a reducer's gradients: encodes each one, chooses the exchange for it, and decodes the
 * result. {@link ReducerCore} and {@link FlushRounds} use it.
 *
 * <ul>
 *   <li>If the codec makes one frame per step, the frames are gathered, unless owners are cheaper
 *       or there are sites.
 *   <li>If, without sites, that would send more than a dense all-reduce, each rank decodes its own
 *       frame and the results go through a dense all-reduce. So does the spec {@code none}.
 *   <li>Everything else goes through a {@link RoutedChunkExchange} in chunks.
 * </ul>
 *
 * <p>The compression's settings may change between two rounds. The <em>spec epoch</em> numbers
 * them: it rises with each step of a warm-up, and with each {@link #changeSpec}.
 */
final class GradientAverager {
  final Layout layout;

  /** Whether gradients are sent as they are, without being encoded into a frame. */
  private final boolean uncompressed;

  private final KernelChoice choice;
  private final Kernels kernels;
  private final int rank;
  private final int worldSize;
  private final PartView compressed;
  private final PartView gradients;
  private final PartView statistics;
  private final PartView frozen;

  private CodecSpec spec;
  private String specText;
  private StatefulCodec codec;
  private long maxResultBytes;

  /** See {@link RecentWeights#defersGradient}. */
  private boolean defersGradient;

  /** The spec epoch less the steps of the warm-up that have passed. */
  private int specEpochOffset;

  GradientAverager(
      Layout layout, Compression compression, KernelChoice choice, int rank, int worldSize) {
    this.layout = layout;
    this.rank = rank;
    this.choice = choice;
    this.worldSize = worldSize;
    CodecSpec first = CodecSpec.parse(compression.toString());
    uncompressed = first.isUncompressed();
    useCodec(first, first.codec(layout, choice, worldSize));
    kernels = choice.open();
    compressed = PartView.of(layout, Layout.Kind.COMPRESSED);
    gradients = PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE);
    statistics = PartView.of(layout, Layout.Kind.STATISTIC);
    frozen = PartView.of(layout, Layout.Kind.FROZEN);
  }

  private void useCodec(CodecSpec nextSpec, StatefulCodec nextCodec) {
    spec = nextSpec;
    specText = spec.text();
    codec = nextCodec;
    defersGradient = RecentWeights.defersGradient(spec);
    long addendBytes = codec.chunks().stream().mapToLong(chunk -> chunk.maxBytes(0)).sum();
    // N-1 frames are gathered only if they total at most two tensors, or a small fixed allowance.
    maxResultBytes =
        Math.max(
            4 * Float.BYTES * layout.length() + (1 << 20),
            SerializedResult.maxBytes(codec.chunks().size(), addendBytes, worldSize));
  }

  String specText() {
    return specText;
  }

  StatefulCodec codec() {
    return codec;
  }

  int specEpoch(long step) {
    return specEpochOffset + warmUpStage(spec, step);
  }

  /** Returns how many steps of the warm-up have passed. Each has a density of its own. */
  private static int warmUpStage(CodecSpec spec, long step) {
    if (spec instanceof PerLayerSpec perLayer) {
      return perLayer.rules().stream()
          .mapToInt(rule -> warmUpStage(rule.spec(), step))
          .reduce(warmUpStage(perLayer.base(), step), Math::max);
    }
    return spec instanceof SparseSpec sparse ? (int) Math.min(step, sparse.warmup()) : 0;
  }

  /**
   * Uses other settings of the same codec, such as another density or other bits, from this step
   * on. The residuals carry over. It does nothing if the settings are in use already, as on a
   * joiner that has adopted the group's.
   *
   * @throws IllegalArgumentException if the new settings cannot take over the residuals
   */
  void changeSpec(CodecSpec next, long step) {
    if (next.text().equals(specText)) {
      return;
    }
    if (!next.canResume(spec)) {
      throw new IllegalArgumentException(
          next.text()
              + " cannot take over the residuals of "
              + specText
              + "; keep the codec and its momentum");
    }
    StatefulCodec nextCodec = next.codec(layout, choice, worldSize);
    try {
      copyStateTo(nextCodec);
    } catch (RuntimeException | Error e) {
      nextCodec.close();
      throw e;
    }
    specEpochOffset = specEpoch(step) + 1 - warmUpStage(next, step);
    codec.close();
    useCodec(next, nextCodec);
  }

  private void copyStateTo(StatefulCodec target) {
    CheckpointWriter state = new CheckpointWriter(ReducerState.KIND);
    codec.save(state);
    Frame saved = new FrameSpool().write(state);
    try (CheckpointEntryReader in =
        CheckpointEntryReader.of(saved, ReducerState.KIND, "this worker's residual")) {
      target.absorb(in, 1);
    } finally {
      SpooledFrame.release(saved);
    }
  }

  /** Writes the current settings and their epoch, for a joiner's {@link #adoptSpec}. */
  void writeSpec(ByteBuf out) {
    WireReader.writeText(out, specText);
    out.writeIntLE(specEpochOffset);
  }

  void adoptSpec(WireReader in) {
    String text = in.readText();
    try {
      changeSpec(CodecSpec.parse(text), 0);
    } catch (IllegalArgumentException e) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "cannot join: a member has the compression %.300s, but this worker has %s; use the"
                  + " same spec on every rank",
              text,
              specText));
    }
    specEpochOffset = in.readInt();
  }

  /** See {@link RoundInput#maxResultBytes}. */
  long maxResultBytes() {
    return maxResultBytes;
  }

  /** One gradient's way through a round, from the check for NaN to the decoded mean. */
  final class GradientRound {
    private final Tensor gradient;
    private final long step;
    private final RoundTimer timer;
    private RoundContribution contribution = RoundContribution.STALE;
    private @Nullable Frame frame;
    private @Nullable RoutedChunkExchange routedExchange;

    GradientRound(Tensor gradient, long step, RoundTimer timer) {
      this.gradient = gradient;
      this.step = step;
      this.timer = timer;
    }

    RoundContribution contribution() {
      return contribution;
    }

    /** Compresses the gradient. This happens once, however often the round is retried. */
    void contribute(double weight, double effectiveWeight, int clippingRanks) {
      if (weight == 0) {
        contribution =
            new RoundContribution(RoundContribution.Status.NO_WEIGHT, 0, effectiveWeight, 0);
        return;
      }
      try {
        frame =
            codec.begin(
                gradient,
                new StatefulCodec.StepParams(
                    step, (float) (weight / effectiveWeight), clippingRanks, rank));
        contribution =
            new RoundContribution(
                RoundContribution.Status.CONTRIBUTES,
                weight,
                effectiveWeight,
                frame == null ? 0 : frame.size());
      } catch (NonFiniteException e) {
        contribution = RoundContribution.NOT_FINITE;
      }
    }

    /** Returns the factor of this gradient's frame in the mean; see {@link RecentWeights}. */
    double effectiveWeight(double weight, RecentWeights recentWeights) {
      return defersGradient
          ? recentWeights.effectiveWeight(
              weight,
              () ->
                  RecentWeights.isMostlyResidual(
                      codec.residualSumOfSquares(), compressed.view(gradient), kernels))
          : weight;
    }

    private Tensor gradientsAndStatistics() {
      return Tensor.concat(List.of(gradients.view(gradient), statistics.view(gradient)));
    }

    private long denseBytes() {
      return (gradients.length() + statistics.length()) * gradient.dataType().bytes();
    }

    /** Chooses the exchange from bounds that every rank knows, so that all choose the same. */
    RoundExchange createExchange(GroupTopology topology, long unusedRound, RoundBufferPool pool) {
      codec.beginAttempt(step, rank, gradient);
      int members = topology.memberCount();
      GradientPayload payload = payload();
      boolean streams = uncompressed && !topology.hasSites();
      if (codec.hasWholeFrame() && !topology.hasSites()) {
        long maxBytes = codec.maxFrameBytes(step);
        ExchangeMode routing =
            codec.chunks().isEmpty() ? ExchangeMode.GATHER : payload.routing(0, topology);
        streams =
            AlgorithmSelector.bytesSent(routing, maxBytes, members)
                > DenseExchange.bytesSent(denseBytes(), members);
        if (!streams && routing != ExchangeMode.OWNERS) {
          return new AllGatherExchange(topology.self(), members, pool, frame, maxBytes);
        }
      }
      if (!streams) {
        routedExchange = new RoutedChunkExchange(topology, pool, payload);
        return routedExchange;
      }
      Frame ownFrame = frame;
      if (ownFrame != null) {
        timer.timeDecode(() -> codec.decompress(ownFrame, gradient));
      }
      return new DenseExchange(
          topology.self(),
          members,
          pool,
          gradientsAndStatistics(),
          kernels,
          new WeightedMean(kernels, gradients.length(), timer));
    }

    private GradientPayload payload() {
      // An uncompressed gradient has no frame, so it must stay intact for a retry that streams it.
      ExchangePayload.ResultSharing resultSharing =
          uncompressed
              ? ExchangePayload.ResultSharing.SHARED_DEFERRED
              : ExchangePayload.ResultSharing.SHARED;
      return new GradientPayload(
          codec,
          gradient,
          step,
          resultSharing,
          !codec.keepsResidual(),
          contribution.effectiveWeight(),
          timer);
    }

    /** Decodes the result and commits the codec's state, once the round has taken effect. */
    void finish(String title, RoundResult result) {
      decode(title, result);
      codec.commit();
      if (contribution.contributes()) {
        timer.setContribution(gradient, frameBytes());
      }
    }

    /** Decodes the result of a round that this worker did not take part in. */
    void replay(String title, RoundResult result) {
      codec.beginAttempt(step, rank, gradient);
      decode(title, result);
    }

    private void decode(String title, RoundResult result) {
      if (!result.hasContributors()) {
        kernels.clear(gradient);
        return;
      }
      if (result.format() == RoundResult.Format.FRAMES) {
        timer.timeDecode(() -> sum(title, result));
        return;
      }
      if (result.format() == RoundResult.Format.DENSE) {
        timer.timeDecode(() -> result.copyTo(gradientsAndStatistics(), kernels));
      } else if (routedExchange == null) {
        SerializedResult.deliver(result, payload());
      } else {
        routedExchange.complete(result);
      }
      kernels.clear(frozen.view(gradient));
    }

    private void sum(String title, RoundResult result) {
      SortedMap<Integer, Frame> addends = result.frames();
      try {
        codec.decodeAndSum(
            List.copyOf(addends.values()),
            RoundContribution.coefficients(result.contributions()),
            gradient);
      } catch (CorruptAddendException e) {
        throw RoundRunner.badFrameError(
            String.format(
                Locale.ROOT,
                "%s round %d: rank %d",
                title,
                result.number(),
                List.copyOf(addends.keySet()).get(e.addendIndex())),
            e);
      }
    }

    /** See {@link Round#frameBytes}. */
    private long frameBytes() {
      if (frame != null) {
        return contribution.frameBytes();
      }
      return uncompressed ? denseBytes() : timer.encodedBytes();
    }
  }

  void close() {
    codec.close();
    kernels.close();
  }
}
