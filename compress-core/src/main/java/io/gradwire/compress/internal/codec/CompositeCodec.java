package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.frame.FrameHeader;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/** Combines several sub-codecs, each of which handles its own parts of a layout. Per-layer rules, PowerSGD and custom codecs use it. Frozen parts belong to no sub-codec. */
final class CompositeCodec implements FrameCodec {
  private final CodecSpec spec;
  private final Layout layout;
  private final CodecIdentity identity;
  private final List<Member> members;
  private final Map<String, Member> owners = new HashMap<>();
  private final Kernels kernels;
  private @Nullable CompositePieces pieces;
  private @Nullable WholeFrames frames;
  private long steps;
  private boolean closed;

  CompositeCodec(CodecSpec spec, Layout layout, KernelChoice choice, List<Member> members) {
    this.spec = spec;
    this.layout = layout;
    this.members = members;
    identity = new CodecIdentity(spec, layout);
    kernels = choice.open();
    members.forEach(
        member -> member.parts().parts().forEach(part -> owners.put(part.name(), member)));
  }

  /** Uses one codec for the compressed parts that match a predicate, and sends all other parts uncompressed. */
  static CompositeCodec withExactRest(
      CodecSpec spec,
      Layout layout,
      KernelChoice choice,
      Predicate<Layout.Part> takes,
      Function<Layout, PieceCodec> codec) {
    List<Layout.Part> taken = new ArrayList<>();
    List<Layout.Part> rest = new ArrayList<>();
    for (Layout.Part part : layout.parts()) {
      if (part.kind() != Layout.Kind.FROZEN) {
        (part.kind() == Layout.Kind.COMPRESSED && takes.test(part) ? taken : rest).add(part);
      }
    }
    return new CompositeCodec(
        spec,
        layout,
        choice,
        List.of(
            Member.of(0, taken, Layout.Part::kind, codec),
            Member.of(1, rest, Layout.Part::kind, exact -> new DenseSpec().codec(exact, choice))));
  }

  @Override
  public Pieces pieces(int worldSize) {
    Refusals.requireOpen(closed);
    frames = null;
    pieces = new CompositePieces(this, members, spec.routing(), worldSize);
    return pieces;
  }

  private WholeFrames frames() {
    Refusals.requireOpen(closed);
    if (frames == null) {
      Pieces cut = pieces == null ? pieces(1) : pieces;
      frames = new WholeFrames(cut, layout, FrameHeader.fingerprint(spec.text(), layout), kernels);
    }
    return frames;
  }

  private WholeFrames frames(Tensor tensor) {
    check(tensor);
    spec.requireCompressor();
    return frames();
  }

  void check(Tensor tensor) {
    Refusals.requireOpen(closed);
    PartView.requireFit(layout, tensor);
  }

  @Override
  public Frame compress(Tensor tensor) {
    Frame result = compress(tensor, steps, 1, 1);
    steps++;
    return result;
  }

  @Override
  public Frame compress(Tensor tensor, long step, float scale, int sharers) {
    return frames(tensor).encode(tensor, new Pieces.Turn(step, scale, sharers, 0));
  }

  @Override
  public long maxFrameBytes(long step) {
    return frames().maxBytes(step);
  }

  @Override
  public void decompress(Frame frame, Tensor tensor) {
    try {
      decodeAndSum(List.of(frame), Weights.mean(1), tensor);
    } catch (CorruptTermException e) {
      throw e.corruption();
    }
  }

  @Override
  public void decodeAndSum(List<? extends Frame> terms, Weights weights, Tensor out) {
    frames(out).decodeAndSum(terms, weights, out);
  }

  @Override
  public boolean carriesOver() {
    return members.stream().anyMatch(member -> member.codec().carriesOver());
  }

  @Override
  public void requireRoom(Tensor gradient, Pieces.Turn turn) {
    check(gradient);
    members.forEach(member -> member.codec().requireRoom(member.parts().in(gradient), turn));
  }

  @Override
  public void save(Path file) {
    contents().save(file);
  }

  private Contents contents() {
    Contents out = new Contents(CodecIdentity.KIND);
    save(out);
    return out;
  }

  @Override
  public void save(Contents out) {
    Refusals.requireOpen(closed);
    identity.save(out);
    out.put(Refusals.STEPS, steps);
    members.forEach(member -> member.save(out));
  }

  @Override
  public double residualSquares() {
    return members.stream().mapToDouble(member -> member.codec().residualSquares()).sum();
  }

  @Override
  public long maxStateBytes() {
    return identity.bytes()
        + Contents.entryBytes(Refusals.STEPS, Long.BYTES)
        + members.stream().mapToLong(Member::maxStateBytes).sum();
  }

  /** Copies the state, because a custom codec exposes its state only as bytes. */
  @Override
  public Runnable keepState() {
    Frame old = contents().toFrame();
    return () -> {
      reset();
      absorb(Checkpoint.of(old, CodecIdentity.KIND, "the state before"), 1);
    };
  }

  @Override
  public void requireFit(Checkpoint in, float scale) {
    Refusals.requireOpen(closed);
    Refusals.requireFiniteScale(scale);
    identity.requireFit(in);
    Refusals.stepsIn(in);
    members.forEach(member -> member.codec().requireFit(view(in, member), scale));
  }

  /** Views one sub-codec's entries. Entries of unknown parts go to the first sub-codec, which rejects them if they hold state. */
  private Checkpoint view(Checkpoint in, Member member) {
    return member.view(
        in, part -> owners.getOrDefault(part, members.get(0)).number() == member.number());
  }

  @Override
  public void absorb(Checkpoint in, float scale) {
    requireFit(in, scale);
    members.forEach(member -> member.codec().absorb(view(in, member), scale));
    steps = Math.max(steps, Refusals.stepsIn(in));
  }

  @Override
  public void reset() {
    Refusals.requireOpen(closed);
    members.forEach(member -> member.codec().reset());
    steps = 0;
  }

  @Override
  public void close() {
    closed = true;
    frames = null;
    members.forEach(member -> member.codec().close());
    kernels.close();
  }
}
