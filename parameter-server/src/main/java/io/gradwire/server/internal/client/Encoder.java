package io.gradwire.server.internal.client;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.codec.CodecIdentity;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.FrameCodec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.Pieces;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.tensor.HalfFloats;
import io.gradwire.internal.call.Share;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.server.internal.terms.Codecs;
import io.gradwire.server.internal.terms.Declaration;
import io.gradwire.server.internal.terms.Range;
import io.gradwire.server.internal.terms.Rule;
import java.util.List;
import java.util.function.BooleanSupplier;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Compresses a gradient into one frame for each server, and holds the residuals between pushes. Each {@link Session} has one. */
public final class Encoder {
  private static final String SERVERS = "pushes/servers";
  private static final String STEPS = "pushes/steps";
  private static final String WEIGHTS = "pushes/weights";

  private final Declaration declaration;
  private final List<Range> ranges;
  private final Kernels kernels;
  private final List<FrameCodec> codecs;
  private final PartView live;
  private final PartView gradients;
  private final PartView compressed;
  private final double clip;

  /** Whether pushes are averaged by weight and the codec delays part of each gradient; see {@link Share#defers}. */
  private final boolean defers;

  private Share share = Share.NONE;
  private long steps;
  private float scale;

  /** Under sync, the clipping limit is multiplied by the square root of {@code workers}. */
  Encoder(
      Declaration declaration,
      List<Range> ranges,
      Kernels kernels,
      KernelChoice choice,
      int workers) {
    this.declaration = declaration;
    this.ranges = ranges;
    this.kernels = kernels;
    codecs =
        ranges.stream().map(range -> Codecs.open(declaration.pushes(), range, choice)).toList();
    Range whole = Range.of(declaration.layout(), 0, 1);
    live = whole.live();
    gradients = whole.gradients();
    compressed = PartView.of(declaration.layout(), Layout.Kind.COMPRESSED);
    defers =
        declaration.rule().kind() != Rule.Kind.SUM
            && declaration.consistency().isSync()
            && Share.defers(CodecSpec.parse(declaration.pushes().toString()));
    clip =
        Codecs.clip(declaration.pushes())
            * Math.sqrt(declaration.consistency().isSync() ? workers : 1);
  }

  /** Checks a gradient without changing any residual. If the result contributes, the caller must next {@link #encode} each range. */
  Offer offer(@Nullable Tensor gradient, double weight) {
    BooleanSupplier mostlyResidual =
        () ->
            gradient != null
                && Share.isMostlyResidual(residualSquares(), compressed.in(gradient), kernels);
    double own = defers ? share.of(weight, mostlyResidual) : weight;
    if (weight == 0) {
      return new Offer(Offer.Status.NO_WEIGHT, 0, own, 0);
    } else if (gradient == null) {
      return Offer.STALE;
    }
    kernels.follow(gradient);
    // Check the whole gradient once, so that all ranges accept it or all reject it.
    float magnitude = kernels.maxMagnitude(live.in(gradient));
    if (!(magnitude <= declaration.rule().maxPushed())) {
      return Offer.NOT_FINITE;
    }
    double norm = clip == 0 ? 0 : Math.sqrt(kernels.sumOfSquares(gradients.in(gradient)));
    scale = (float) (weight / own) * (norm > clip ? (float) (clip / norm) : 1);
    // Every codec can represent fp16's range, so smaller gradients need no second pass.
    if (scale * magnitude > HalfFloats.largest(DataType.FLOAT16) && !fitsCodecs(gradient)) {
      return Offer.NOT_FINITE;
    }
    return new Offer(Offer.Status.CONTRIBUTES, weight, own, 0);
  }

  private boolean fitsCodecs(Tensor gradient) {
    Pieces.Turn turn = new Pieces.Turn(steps, scale, 1, 0);
    try {
      for (int range = 0; range < codecs.size(); range++) {
        codecs.get(range).requireRoom(ranges.get(range).in(gradient), turn);
      }
      return true;
    } catch (NonFiniteException e) {
      return false;
    }
  }

  /** Compresses one server's range. The frame is valid until the next call for that range. */
  Frame encode(int range, Tensor gradient) {
    return codecs.get(range).compress(ranges.get(range).in(gradient), steps, scale, 1);
  }

  /** Advances the step count after a push has been applied, or after a round to which others contributed. */
  void stepped(Offer offer) {
    steps++;
    if (defers && (offer.contributes() || offer.status() == Offer.Status.NO_WEIGHT)) {
      share = share.after(offer.weight());
    }
  }

  /** See {@link FrameCodec#residualSquares}. */
  public double residualSquares() {
    return codecs.stream().mapToDouble(FrameCodec::residualSquares).sum();
  }

  /** Discards the residuals, and continues the codec's warm-up from the given step. */
  public void restart(long step) {
    codecs.forEach(FrameCodec::reset);
    share = Share.NONE;
    steps = step;
  }

  private static String prefix(int range) {
    return "pushes/" + range + "/";
  }

  /** Adds the residuals to a checkpoint as live views, so write the checkpoint before the next push. */
  public void save(Contents out) {
    out.put(SERVERS, codecs.size()).put(STEPS, steps).put(WEIGHTS, share.encode());
    for (int i = 0; i < codecs.size(); i++) {
      String prefix = prefix(i);
      Contents own = new Contents(CodecIdentity.KIND);
      codecs.get(i).save(own);
      out.putAll(own, name -> prefix + name);
    }
  }

  /** Whether a checkpoint holds residuals that were saved with the same number of servers. */
  public boolean findsOwn(Checkpoint in) {
    return in.has(SERVERS) && in.number(SERVERS) == codecs.size();
  }

  /** Throws a {@link CheckpointException} unless {@link #add} would work. */
  public void requireFit(Checkpoint in) {
    IntStream.range(0, codecs.size()).forEach(i -> codecs.get(i).requireFit(in.under(prefix(i))));
    if (in.number(STEPS) < 0 || Share.decode(in.bytes(WEIGHTS)).isEmpty()) {
      throw in.refusal("its push count or its saved weights are invalid; restore another checkpoint");
    }
  }

  /** Returns the step count in a checkpoint that has passed {@link #requireFit}. */
  public static long stepsIn(Checkpoint in) {
    return in.number(STEPS);
  }

  /** Adds {@code scale} times a worker's saved residuals, multiplied by the ratio of that worker's usual weight to this one's. */
  public void add(Checkpoint in, double scale) {
    Share theirs = Share.decode(in.bytes(WEIGHTS)).orElseThrow();
    share = share.usual() == 0 ? theirs : share;
    float factor = (float) (theirs.usual() == 0 ? scale : scale * theirs.usual() / share.usual());
    IntStream.range(0, codecs.size())
        .forEach(i -> codecs.get(i).absorb(in.under(prefix(i)), factor));
  }

  void close() {
    codecs.forEach(FrameCodec::close);
  }
}
