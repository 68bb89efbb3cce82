package io.gradwire.compress.internal.codec.composite;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CodecProvider;
import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.ChunkedStep;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.codec.ExchangeMode;
import io.gradwire.compress.internal.codec.GradientChecks;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.state.CodecState;
import io.gradwire.compress.internal.codec.state.RangeResiduals;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.nio.BufferOverflowException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Runs a user's {@code CodecProvider.Codec}, with one chunk per part, and validates everything that
 * it returns. A chunk is a u32 length followed by the codec's bytes.
 */
final class CustomCodec extends StatefulCodec implements ChunkedStep {
  private static final String STATE = "state/";

  /**
   * The maximum number of elements in a part and of bytes in an encoding, since each must fit in
   * one array.
   */
  private static final int MAX_SIZE = 1 << 30;

  private final CustomSpec spec;
  private final List<PartCodec> partCodecs = new ArrayList<>();

  /** Null if feedback is off. */
  private final @Nullable RangeResiduals residuals;

  /** Whether the user's codecs have encoded or restored anything since they were created. */
  private boolean used;

  private ByteBuffer bytes = ByteBuffer.allocate(0);
  private Tensor sum;
  private @Nullable Tensor gradient;
  private StepParams params = new StepParams(0, 1, 1, 0);

  private final class PartCodec {
    final Layout.Part part;
    final int maxBytes;
    final int maxStateBytes;
    CodecProvider.Codec codec;
    private float[] values = new float[0];

    PartCodec(Layout.Part part) {
      if (part.length() > MAX_SIZE) {
        throw new IllegalArgumentException(
            String.format(
                Locale.ROOT,
                "%s takes parts of up to 2^30 elements, and %s has %d; split it in the layout",
                spec.name(),
                part,
                part.length()));
      }
      this.part = part;
      codec = create(part);
      maxBytes = checkedSize(part, "maxBytes", codec::maxBytes);
      maxStateBytes = checkedSize(part, "maxStateBytes", codec::maxStateBytes);
    }

    float[] values() {
      if (values.length == 0) {
        values = new float[(int) part.length()];
      }
      return values;
    }
  }

  /** Takes ownership of the kernels. All of the layout's parts must be of the compressed kind. */
  CustomCodec(CustomSpec spec, Layout layout, Kernels kernels) {
    super(spec, layout, kernels);
    this.spec = spec;
    sum = SegmentedTensor.zeros(0);
    layout.parts().forEach(part -> partCodecs.add(new PartCodec(part)));
    residuals = spec.feedback() ? feedback.addRange(layout.parts(), false) : null;
    keepState(feedback, new UserState());
  }

  private static Tensor slice(Tensor whole, Layout.Part part) {
    return whole.slice(part.offset(), part.length());
  }

  private CodecProvider.Codec create(Layout.Part part) {
    try {
      return requireNonNull(spec.provider().create(spec.options(), part), "it returned null");
    } catch (IllegalArgumentException e) {
      throw new IllegalArgumentException(
          String.format(Locale.ROOT, "compression \"%s\": %s", spec.text(), e.getMessage()), e);
    } catch (RuntimeException | LinkageError e) {
      throw codecError(part, "failed in create: " + e, e);
    }
  }

  private int checkedSize(Layout.Part part, String method, Supplier<Integer> call) {
    int size = call(part, method, call);
    if (size < 0 || size > MAX_SIZE) {
      throw codecError(
          part,
          String.format(Locale.ROOT, "has a %s of %d, which is not from 0 to 2^30", method, size),
          null);
    }
    return size;
  }

  private <T> T call(Layout.Part part, String method, Supplier<T> call) {
    try {
      return call.get();
    } catch (BufferOverflowException e) {
      throw codecError(part, "wrote more than its maxBytes in " + method, e);
    } catch (RuntimeException | LinkageError e) {
      throw codecError(part, "failed in " + method + ": " + e, e);
    }
  }

  private IllegalStateException codecError(
      Layout.Part part, String problem, @Nullable Throwable cause) {
    return new IllegalStateException(
        String.format(
            Locale.ROOT,
            "the codec %s (%s), on the part %s, %s; check it with testkit's CodecContract",
            spec.name(),
            spec.provider().getClass().getName(),
            part,
            problem),
        cause);
  }

  /** The chunks do not depend on the world size. */
  @Override
  protected ChunkedStep createChunkedStep(int worldSize) {
    return this;
  }

  @Override
  public boolean keepsResidual() {
    return residuals != null;
  }

  @Override
  public int chunkCount() {
    return partCodecs.size();
  }

  @Override
  public ExchangeMode routing(int chunk) {
    return ExchangeMode.UNMERGED;
  }

  @Override
  public long maxBytes(int chunk, long step) {
    return (long) Integer.BYTES + partCodecs.get(chunk).maxBytes;
  }

  @Override
  public void checkGradient(Tensor tensor, StepParams stepParams) {
    float magnitude = GradientChecks.requireFinite(kernels.maxMagnitude(tensor));
    float scaled = Math.abs(stepParams.scale()) * magnitude;
    if (!Float.isFinite(scaled) || (residuals != null && !residuals.own().hasRoomFor(scaled, 0))) {
      throw GradientChecks.overflow(magnitude);
    }
  }

  @Override
  public @Nullable Frame begin(Tensor tensor, StepParams stepParams) {
    checkGradient(tensor, stepParams);
    gradient = tensor;
    params = stepParams;
    return null;
  }

  @Override
  public void encode(int chunk, PagedFrame out) {
    if (gradient == null) {
      throw new IllegalStateException("there is no gradient to encode; begin a step first");
    }
    PartCodec partCodec = partCodecs.get(chunk);
    Tensor given = slice(gradient, partCodec.part);
    Tensor values = Tensor.wrap(partCodec.values());
    Tensor residual = residuals == null ? null : slice(residuals.own().residual(), partCodec.part);
    if (residual == null) {
      kernels.sum(List.of(given), SumCoefficients.times(params.scale()), values);
    } else {
      kernels.sum(List.of(residual, given), SumCoefficients.firstPlus(params.scale()), residual);
      kernels.copy(residual, values);
    }
    used = true;
    ByteBuffer buffer = scratchBuffer(partCodec.maxBytes);
    int size =
        call(
            partCodec.part,
            "encode",
            () -> {
              partCodec.codec.encode(partCodec.values(), params.step(), params.rank(), buffer);
              return buffer.position();
            });
    out.resizeKeepingCapacity((long) Integer.BYTES + size);
    out.write(0, ByteBuffer.allocate(Integer.BYTES).order(ByteOrder.LITTLE_ENDIAN).putInt(0, size));
    out.write(Integer.BYTES, buffer.flip());
    // Decode even without feedback, so that a codec bug shows here and is not blamed on the
    // network.
    try {
      decode(partCodec, out);
    } catch (CorruptFrameException e) {
      throw codecError(
          partCodec.part, "cannot decode its own encoding (" + e.getMessage() + ")", e.getCause());
    }
    if (residual != null) {
      kernels.sum(List.of(residual, values), SumCoefficients.firstPlus(-1), residual);
      kernels.saturate(residual, Float.MAX_VALUE);
    }
  }

  private ByteBuffer scratchBuffer(int size) {
    if (bytes.capacity() < size) {
      bytes = ByteBuffer.allocate(size);
    }
    return bytes.slice(0, size).order(ByteOrder.LITTLE_ENDIAN);
  }

  /** Decodes a chunk into the part's {@code values} array. */
  private void decode(PartCodec partCodec, PagedFrame addend) {
    long size = addend.size() - Integer.BYTES;
    ByteBuffer head = ByteBuffer.allocate(Integer.BYTES).order(ByteOrder.LITTLE_ENDIAN);
    if (size >= 0) {
      addend.read(0, head);
    }
    if (size < 0 || size > partCodec.maxBytes || head.getInt(0) != size) {
      throw new CorruptFrameException(
          String.format(
              Locale.ROOT,
              "%d bytes are not an encoding of %s by %s",
              addend.size(),
              partCodec.part,
              spec.name()));
    }
    ByteBuffer in = scratchBuffer((int) size);
    addend.read(Integer.BYTES, in);
    Arrays.fill(partCodec.values(), 0);
    try {
      partCodec.codec.decode(in.flip(), partCodec.values());
    } catch (RuntimeException e) {
      CorruptFrameException error =
          new CorruptFrameException(spec.name() + " refused the bytes: " + e);
      error.initCause(e);
      throw error;
    } catch (LinkageError e) {
      throw codecError(partCodec.part, "failed in decode: " + e, e);
    }
    if (in.hasRemaining()) {
      throw new CorruptFrameException(
          String.format(Locale.ROOT, "%s left %d bytes unread", spec.name(), in.remaining()));
    }
    if (!Float.isFinite(kernels.maxMagnitude(Tensor.wrap(partCodec.values())))) {
      throw new CorruptFrameException(spec.name() + " decoded NaN or infinity");
    }
  }

  @Override
  public void beginAttempt(long step, int rank, DataType type) {}

  @Override
  public void merge(
      int chunk,
      List<? extends Frame> addends,
      SumCoefficients coefficients,
      float mergeWeight,
      PagedFrame out) {
    throw new UnsupportedOperationException(
        "the encodings of " + spec.name() + " cannot be merged; gather them");
  }

  @Override
  public void decodeAndSum(
      int chunk, List<? extends Frame> addends, SumCoefficients coefficients, Tensor out) {
    PartCodec partCodec = partCodecs.get(chunk);
    if (sum.length() < partCodec.part.length()) {
      sum = SegmentedTensor.zeros(partCodec.part.length());
    }
    Tensor total = sum.slice(0, partCodec.part.length());
    kernels.clear(total);
    CorruptAddendException.checkEach(
        addends,
        (frame, addend) -> {
          decode(partCodec, frame);
          kernels.sum(
              List.of(total, Tensor.wrap(partCodec.values())),
              SumCoefficients.firstPlus(coefficients.coefficient(addend)),
              total);
        });
    kernels.sum(List.of(total), SumCoefficients.sum(1, coefficients.divisor()), total);
    kernels.copy(total, slice(out, partCodec.part));
  }

  /** Measures the residual's bound, because a custom codec's error may exceed its input. */
  @Override
  public void commit() {
    if (gradient != null && residuals != null) {
      residuals.own().measureBounds();
    }
    gradient = null;
  }

  /**
   * The bytes that the user's codecs save. The states of two ranks cannot be added, so saved ones
   * are loaded only while these codecs are unused.
   */
  private final class UserState implements CodecState {
    @Override
    public void save(CheckpointWriter out) {
      for (PartCodec partCodec : partCodecs) {
        byte[] state =
            call(
                partCodec.part,
                "save",
                () -> requireNonNull(partCodec.codec.save(), "it returned null"));
        if (state.length > partCodec.maxStateBytes) {
          throw codecError(
              partCodec.part,
              String.format(
                  Locale.ROOT,
                  "saved %d bytes, and its maxStateBytes is %d",
                  state.length,
                  partCodec.maxStateBytes),
              null);
        }
        if (state.length > 0) {
          out.put(STATE + partCodec.part.name(), state);
        }
      }
    }

    @Override
    public long maxStateBytes() {
      return partCodecs.stream()
          .mapToLong(
              partCodec ->
                  CheckpointWriter.entryBytes(
                      STATE + partCodec.part.name(), partCodec.maxStateBytes))
          .sum();
    }

    @Override
    public Runnable prepareAbsorb(CheckpointEntryReader in, float scale) {
      List<CodecProvider.Codec> restored = new ArrayList<>();
      for (PartCodec partCodec : partCodecs) {
        CodecProvider.Codec codec = create(partCodec.part);
        restored.add(codec);
        String name = STATE + partCodec.part.name();
        if (in.has(name)) {
          byte[] state = in.bytes(name);
          try {
            codec.restore(state);
          } catch (RuntimeException | LinkageError e) {
            throw in.error(
                String.format(
                    Locale.ROOT,
                    "%s refused the entry \"%s\" (%s); use the options that saved it, or start"
                        + " without it",
                    spec.name(),
                    name,
                    e));
          }
        }
      }
      return () -> {
        if (!used) {
          setCodecs(restored, true);
        }
      };
    }

    @Override
    public Runnable reset() {
      List<CodecProvider.Codec> old =
          partCodecs.stream().map(partCodec -> partCodec.codec).toList();
      boolean wasUsed = used;
      setCodecs(layout.parts().stream().map(CustomCodec.this::create).toList(), false);
      return () -> setCodecs(old, wasUsed);
    }

    private void setCodecs(List<CodecProvider.Codec> codecs, boolean areUsed) {
      IntStream.range(0, codecs.size()).forEach(i -> partCodecs.get(i).codec = codecs.get(i));
      used = areUsed;
    }
  }
}
