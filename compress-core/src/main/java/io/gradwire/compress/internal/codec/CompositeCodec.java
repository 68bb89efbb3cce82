package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.frame.FrameHeader;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * Combines several sub-codecs, each of which handles its own parts of a layout. Per-layer rules,
 * PowerSGD and custom codecs use it. Frozen parts belong to no sub-codec.
 */
final class CompositeCodec implements FrameCodec {
  private final CodecSpec spec;
  private final Layout layout;
  private final CodecIdentity identity;
  private final List<SubCodec> subCodecs;
  private final Map<String, SubCodec> subCodecByPart = new HashMap<>();
  private final Kernels kernels;
  private @Nullable CompositeStep chunkedStep;
  private @Nullable FrameAssembler assembler;
  private long steps;
  private boolean closed;

  CompositeCodec(CodecSpec spec, Layout layout, KernelChoice choice, List<SubCodec> subCodecs) {
    this.spec = spec;
    this.layout = layout;
    this.subCodecs = subCodecs;
    identity = new CodecIdentity(spec, layout);
    kernels = choice.open();
    subCodecs.forEach(
        subCodec ->
            subCodec.parts().parts().forEach(part -> subCodecByPart.put(part.name(), subCodec)));
  }

  /**
   * Uses one codec for the compressed parts that match a predicate, and sends all other parts
   * uncompressed.
   */
  static CompositeCodec withRestUncompressed(
      CodecSpec spec,
      Layout layout,
      KernelChoice choice,
      Predicate<Layout.Part> accepts,
      Function<Layout, StatefulCodec> codec) {
    List<Layout.Part> accepted = new ArrayList<>();
    List<Layout.Part> rest = new ArrayList<>();
    for (Layout.Part part : layout.parts()) {
      if (part.kind() != Layout.Kind.FROZEN) {
        (part.kind() == Layout.Kind.COMPRESSED && accepts.test(part) ? accepted : rest).add(part);
      }
    }
    return new CompositeCodec(
        spec,
        layout,
        choice,
        List.of(
            SubCodec.of(0, accepted, Layout.Part::kind, codec),
            SubCodec.of(
                1, rest, Layout.Part::kind, exact -> new DenseSpec().codec(exact, choice))));
  }

  @Override
  public ChunkedStep splitIntoChunks(int worldSize) {
    CodecChecks.requireOpen(closed);
    assembler = null;
    chunkedStep = new CompositeStep(this, subCodecs, spec.routing(), worldSize);
    return chunkedStep;
  }

  private FrameAssembler assembler() {
    CodecChecks.requireOpen(closed);
    if (assembler == null) {
      ChunkedStep step = chunkedStep == null ? splitIntoChunks(1) : chunkedStep;
      assembler =
          new FrameAssembler(step, layout, FrameHeader.fingerprint(spec.text(), layout), kernels);
    }
    return assembler;
  }

  private FrameAssembler assembler(Tensor tensor) {
    checkTensor(tensor);
    spec.requireCompressor();
    return assembler();
  }

  void checkTensor(Tensor tensor) {
    CodecChecks.requireOpen(closed);
    PartView.requireLength(layout, tensor);
  }

  @Override
  public Frame compress(Tensor tensor) {
    Frame result = compress(tensor, steps, 1, 1);
    steps++;
    return result;
  }

  @Override
  public Frame compress(Tensor tensor, long step, float scale, int memberCount) {
    return assembler(tensor)
        .encode(tensor, new ChunkedStep.StepParams(step, scale, memberCount, 0));
  }

  @Override
  public long maxFrameBytes(long step) {
    return assembler().maxBytes(step);
  }

  @Override
  public void decompress(Frame frame, Tensor tensor) {
    try {
      decodeAndSum(List.of(frame), SumCoefficients.mean(1), tensor);
    } catch (CorruptAddendException e) {
      throw e.frameError();
    }
  }

  @Override
  public void decodeAndSum(
      List<? extends Frame> addends, SumCoefficients coefficients, Tensor out) {
    assembler(out).decodeAndSum(addends, coefficients, out);
  }

  @Override
  public boolean keepsResidual() {
    return subCodecs.stream().anyMatch(subCodec -> subCodec.codec().keepsResidual());
  }

  @Override
  public void checkGradient(Tensor gradient, ChunkedStep.StepParams params) {
    checkTensor(gradient);
    subCodecs.forEach(
        subCodec -> subCodec.codec().checkGradient(subCodec.parts().view(gradient), params));
  }

  @Override
  public void save(Path file) {
    toCheckpoint().save(file);
  }

  private CheckpointWriter toCheckpoint() {
    CheckpointWriter out = new CheckpointWriter(CodecIdentity.KIND);
    save(out);
    return out;
  }

  @Override
  public void save(CheckpointWriter out) {
    CodecChecks.requireOpen(closed);
    identity.save(out);
    out.put(CodecChecks.STEPS_ENTRY, steps);
    subCodecs.forEach(subCodec -> subCodec.save(out));
  }

  @Override
  public double residualSumOfSquares() {
    return subCodecs.stream()
        .mapToDouble(subCodec -> subCodec.codec().residualSumOfSquares())
        .sum();
  }

  @Override
  public long maxStateBytes() {
    return identity.bytes()
        + CheckpointWriter.entryBytes(CodecChecks.STEPS_ENTRY, Long.BYTES)
        + subCodecs.stream().mapToLong(SubCodec::maxStateBytes).sum();
  }

  /** Copies the state, because a custom codec exposes its state only as bytes. */
  @Override
  public Runnable captureState() {
    Frame old = toCheckpoint().toFrame();
    return () -> {
      reset();
      absorb(CheckpointEntryReader.of(old, CodecIdentity.KIND, "the state before"), 1);
    };
  }

  @Override
  public void requireCompatible(CheckpointEntryReader in, float scale) {
    CodecChecks.requireOpen(closed);
    CodecChecks.requireFiniteScale(scale);
    identity.requireCompatible(in);
    CodecChecks.savedSteps(in);
    subCodecs.forEach(subCodec -> subCodec.codec().requireCompatible(view(in, subCodec), scale));
  }

  /**
   * Views one sub-codec's entries. Entries of unknown parts go to the first sub-codec, which
   * rejects them if they hold state.
   */
  private CheckpointEntryReader view(CheckpointEntryReader in, SubCodec subCodec) {
    return subCodec.view(
        in,
        part -> subCodecByPart.getOrDefault(part, subCodecs.get(0)).number() == subCodec.number());
  }

  @Override
  public void absorb(CheckpointEntryReader in, float scale) {
    requireCompatible(in, scale);
    subCodecs.forEach(subCodec -> subCodec.codec().absorb(view(in, subCodec), scale));
    steps = Math.max(steps, CodecChecks.savedSteps(in));
  }

  @Override
  public void reset() {
    CodecChecks.requireOpen(closed);
    subCodecs.forEach(subCodec -> subCodec.codec().reset());
    steps = 0;
  }

  @Override
  public void close() {
    closed = true;
    assembler = null;
    subCodecs.forEach(subCodec -> subCodec.codec().close());
    kernels.close();
  }
}
