package io.gradwire.compress.internal.codec.composite;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.CodecChunk;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.codec.GradientChecks;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.state.RangeResiduals;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Adds error feedback and checkpoints to a user's {@code CodecProvider.Codec}, with one chunk per
 * part.
 */
final class CustomCodecAdapter extends StatefulCodec {
  private static final String STATE = "state/";

  private final CustomSpec spec;
  private final UserCodecs userCodecs;

  /** Null if feedback is off. */
  private final @Nullable RangeResiduals residuals;

  private ByteBuffer bytes = ByteBuffer.allocate(0);
  private Tensor sum = SegmentedTensor.zeros(0);
  private @Nullable Tensor gradient;

  /** All of the layout's parts must be of the compressed kind. */
  CustomCodecAdapter(CustomSpec spec, Layout layout, KernelChoice choice) {
    super(spec, layout, choice);
    this.spec = spec;
    userCodecs = new UserCodecs();
    userCodecs.reset();
    layout.parts().forEach(part -> chunks.add(new PartChunk(chunks.size(), part)));
    residuals = spec.feedback() ? feedback.addRange(new PartView(layout.parts())) : null;
    keepState(feedback, userCodecs);
  }

  @Override
  public boolean keepsResidual() {
    return residuals != null;
  }

  @Override
  public void checkGradient(Tensor tensor, StepParams params) {
    float magnitude = GradientChecks.requireFinite(kernels.maxMagnitude(tensor));
    float scaled = Math.abs(params.scale()) * magnitude;
    if (!Float.isFinite(scaled) || (residuals != null && !residuals.own().hasRoomFor(scaled, 0))) {
      throw GradientChecks.overflow(magnitude);
    }
  }

  @Override
  public @Nullable Frame begin(Tensor tensor, StepParams params) {
    checkGradient(tensor, params);
    gradient = tensor;
    begun = params;
    return null;
  }

  /** Measures the residual's bound, because a custom codec's error may exceed its input. */
  @Override
  public void commit() {
    if (begun != null && residuals != null) {
      residuals.own().measureBounds();
    }
    gradient = null;
    super.commit();
  }

  private ByteBuffer scratchBuffer(int size) {
    if (bytes.capacity() < size) {
      bytes = ByteBuffer.allocate(size);
    }
    return bytes.slice(0, size).order(ByteOrder.LITTLE_ENDIAN);
  }

  /** A u32 length, followed by the bytes of the user's codec. */
  private final class PartChunk implements CodecChunk {
    private final int index;
    private final Layout.Part part;
    private final int maxBytes;
    private float[] values = new float[0];

    PartChunk(int index, Layout.Part part) {
      this.index = index;
      this.part = part;
      maxBytes = userCodecs.get(index).maxBytes;
    }

    private Tensor slice(Tensor whole) {
      return whole.slice(part.offset(), part.length());
    }

    private float[] values() {
      if (values.length == 0) {
        values = new float[(int) part.length()];
      }
      return values;
    }

    @Override
    public long maxBytes(long step) {
      return (long) Integer.BYTES + maxBytes;
    }

    @Override
    public void encode(PagedFrame out) {
      StepParams params = requireBegun();
      Tensor given = slice(requireNonNull(gradient));
      Tensor input = Tensor.wrap(values());
      Tensor residual = residuals == null ? null : slice(residuals.own().residual());
      if (residual == null) {
        kernels.sum(List.of(given), SumCoefficients.times(params.scale()), input);
      } else {
        kernels.sum(List.of(residual, given), SumCoefficients.firstPlus(params.scale()), residual);
        kernels.copy(residual, input);
      }
      userCodecs.markUsed();
      ByteBuffer buffer = scratchBuffer(maxBytes);
      userCodecs.get(index).encode(values, params, buffer);
      out.resizeKeepingCapacity((long) Integer.BYTES + buffer.position());
      out.setWord(0, buffer.position());
      out.write(Integer.BYTES, buffer.flip());
      // Decode even without feedback, so that a codec bug shows here and is not blamed on the
      // network.
      try {
        decode(out);
      } catch (CorruptFrameException e) {
        throw userCodecs
            .get(index)
            .error("cannot decode its own encoding (" + e.getMessage() + ")", e.getCause());
      }
      if (residual != null) {
        kernels.sum(List.of(residual, input), SumCoefficients.firstPlus(-1), residual);
        kernels.saturate(residual, Float.MAX_VALUE);
      }
    }

    /** The result is valid until the next call. */
    private Tensor decode(PagedFrame addend) {
      long size = addend.size() - Integer.BYTES;
      if (size < 0 || size > maxBytes || addend.word(0) != size) {
        throw new CorruptFrameException(
            addend.size() + " bytes are not an encoding of " + part + " by " + spec.name());
      }
      ByteBuffer in = scratchBuffer((int) size);
      addend.read(Integer.BYTES, in);
      userCodecs.get(index).decode(in.flip(), values());
      Tensor decoded = Tensor.wrap(values);
      if (!Float.isFinite(kernels.maxMagnitude(decoded))) {
        throw new CorruptFrameException(spec.name() + " decoded NaN or infinity");
      }
      return decoded;
    }

    @Override
    public void merge(
        List<? extends Frame> addends,
        SumCoefficients coefficients,
        float mergeWeight,
        PagedFrame out) {
      throw new UnsupportedOperationException(
          "the encodings of " + spec.name() + " cannot be merged; gather them");
    }

    @Override
    public void decodeAndSum(List<? extends Frame> addends, SumCoefficients coefficients) {
      if (sum.length() < part.length()) {
        sum = SegmentedTensor.zeros(part.length());
      }
      Tensor total = sum.slice(0, part.length());
      kernels.clear(total);
      CorruptAddendException.checkEach(
          addends,
          (frame, addend) -> {
            SumCoefficients next = SumCoefficients.firstPlus(coefficients.coefficient(addend));
            kernels.sum(List.of(total, decode(frame)), next, total);
          });
      kernels.sum(List.of(total), SumCoefficients.sum(1, coefficients.divisor()), total);
      kernels.copy(total, slice(attempt().result()));
    }
  }

  /** The user's codec for each part, and the bytes that it saves. */
  private final class UserCodecs extends NonAdditiveState<CheckedUserCodec> {
    UserCodecs() {
      super(layout.parts());
    }

    @Override
    CheckedUserCodec create(Layout.Part part) {
      return new CheckedUserCodec(spec, part);
    }

    @Override
    CheckedUserCodec load(Layout.Part part, CheckpointEntryReader in) {
      CheckedUserCodec codec = create(part);
      if (in.has(STATE + part.name())) {
        codec.restore(in, STATE + part.name());
      }
      return codec;
    }

    @Override
    public void save(CheckpointWriter out) {
      for (int i = 0; i < chunks.size(); i++) {
        byte[] state = get(i).save();
        if (state.length > 0) {
          out.put(entryName(i), state);
        }
      }
    }

    @Override
    public long maxStateBytes() {
      return IntStream.range(0, chunks.size())
          .mapToLong(i -> CheckpointWriter.entryBytes(entryName(i), get(i).maxStateBytes))
          .sum();
    }

    private String entryName(int index) {
      return STATE + layout.parts().get(index).name();
    }
  }
}
