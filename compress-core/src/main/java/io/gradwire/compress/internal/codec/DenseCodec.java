package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Compressor;
import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.frame.FrameHeader;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.nio.file.Path;

/** The codec {@code none}: a header, then every element that is not frozen, in its own type. */
final class DenseCodec implements Compressor {
  private final Layout layout;
  private final CodecIdentity identity;
  private final int fingerprint;
  private final Kernels kernels;
  private final PartView sent;
  private final PartView frozen;
  private PagedFrame frame = new PagedFrame();
  private boolean closed;

  DenseCodec(Layout layout, int fingerprint, Kernels kernels) {
    this.layout = layout;
    identity = new CodecIdentity(new DenseSpec(), layout);
    this.fingerprint = fingerprint;
    this.kernels = kernels;
    sent = PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE, Layout.Kind.STATISTIC);
    frozen = PartView.of(layout, Layout.Kind.FROZEN);
  }

  @Override
  public Frame compress(Tensor tensor) {
    check(tensor);
    DataType type = tensor.dataType();
    frame.resize(frameBytes(type));
    new FrameHeader(type, 1).write(frame, fingerprint);
    kernels.copy(sent.in(tensor), frame.asTensor(FrameHeader.BYTES, sent.length(), type));
    return frame;
  }

  @Override
  public void decompress(Frame from, Tensor tensor) {
    check(tensor);
    SegmentedTensor.requireWritable(tensor);
    PagedFrame source = PagedFrame.cast(from);
    DataType type = FrameHeader.read(source, fingerprint).type();
    if (source.size() != frameBytes(type)) {
      throw new CorruptFrameException(
          "the frame has %d bytes where its layout needs %d"
              .formatted(source.size(), frameBytes(type)));
    }
    kernels.copy(source.asTensor(FrameHeader.BYTES, sent.length(), type), sent.in(tensor));
    kernels.clear(frozen.in(tensor));
  }

  private long frameBytes(DataType type) {
    return FrameHeader.BYTES + sent.length() * type.bytes();
  }

  @Override
  public void save(Path file) {
    requireOpen();
    Contents out = new Contents(CodecIdentity.KIND);
    identity.save(out);
    out.save(file);
  }

  @Override
  public void restore(Path file) {
    requireOpen();
    try (Checkpoint in = Checkpoint.open(file, CodecIdentity.KIND)) {
      identity.requireFit(in);
    }
  }

  private void check(Tensor tensor) {
    requireOpen();
    PartView.requireFit(layout, tensor);
  }

  private void requireOpen() {
    if (closed) {
      throw new IllegalStateException("the compressor is closed; make a new one");
    }
  }

  @Override
  public void close() {
    closed = true;
    frame = new PagedFrame();
    kernels.close();
  }
}
