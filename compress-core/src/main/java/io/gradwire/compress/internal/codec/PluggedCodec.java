package io.gradwire.compress.internal.codec;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CodecProvider;
import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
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

/** Runs a user's {@code CodecProvider.Codec}, with one chunk per part, and validates everything that it returns. A chunk is a u32 length followed by the codec's bytes. */
final class PluggedCodec extends PartwiseCodec {
  private static final String STATE = "state/";

  /** The maximum number of elements in a part and of bytes in an encoding, since each must fit in one array. */
  private static final int MAX_SIZE = 1 << 30;

  private final PluggedSpec spec;
  private final List<Slot> slots = new ArrayList<>();
  private ByteBuffer bytes = ByteBuffer.allocate(0);
  private Tensor sum;
  private @Nullable Tensor gradient;
  private Turn turn = new Turn(0, 1, 1, 0);

  private final class Slot {
    final Layout.Part part;
    final int maxBytes;
    final int maxStateBytes;
    CodecProvider.Codec codec;
    private float[] values = new float[0];

    Slot(Layout.Part part) {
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
      maxBytes = size(part, "maxBytes", codec::maxBytes);
      maxStateBytes = size(part, "maxStateBytes", codec::maxStateBytes);
    }

    float[] values() {
      if (values.length == 0) {
        values = new float[(int) part.length()];
      }
      return values;
    }
  }

  PluggedCodec(PluggedSpec spec, Layout layout, Kernels kernels) {
    super(layout, kernels, spec.feedback());
    this.spec = spec;
    sum = SegmentedTensor.zeros(0);
    layout.parts().forEach(part -> slots.add(new Slot(part)));
  }

  private CodecProvider.Codec create(Layout.Part part) {
    try {
      return requireNonNull(spec.provider().create(spec.options(), part), "it returned null");
    } catch (IllegalArgumentException e) {
      throw new IllegalArgumentException(
          String.format(Locale.ROOT, "compression \"%s\": %s", spec.text(), e.getMessage()), e);
    } catch (RuntimeException | LinkageError e) {
      throw fault(part, "failed in create: " + e, e);
    }
  }

  private int size(Layout.Part part, String method, Supplier<Integer> call) {
    int size = call(part, method, call);
    if (size < 0 || size > MAX_SIZE) {
      throw fault(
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
      throw fault(part, "wrote more than its maxBytes in " + method, e);
    } catch (RuntimeException | LinkageError e) {
      throw fault(part, "failed in " + method + ": " + e, e);
    }
  }

  private IllegalStateException fault(Layout.Part part, String problem, @Nullable Throwable cause) {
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

  @Override
  public int count() {
    return slots.size();
  }

  @Override
  public Routing routing(int piece) {
    return Routing.UNMERGED;
  }

  @Override
  public int after(int piece) {
    return -1;
  }

  @Override
  public long maxBytes(int piece, long step) {
    return (long) Integer.BYTES + slots.get(piece).maxBytes;
  }

  @Override
  public void requireRoom(Tensor tensor, Turn next) {
    float magnitude = Refusals.requireFinite(kernels.maxMagnitude(tensor));
    float scaled = Math.abs(next.scale()) * magnitude;
    if (!Float.isFinite(scaled) || (carriesOver() && !feedback().residual().hasRoomFor(scaled))) {
      throw Refusals.overflow(magnitude);
    }
  }

  @Override
  public @Nullable Frame begin(Tensor tensor, Turn next) {
    requireRoom(tensor, next);
    gradient = tensor;
    turn = next;
    return null;
  }

  @Override
  public void encode(int piece, PagedFrame out) {
    if (gradient == null) {
      throw new IllegalStateException("there is no gradient to encode; begin a step first");
    }
    Slot slot = slots.get(piece);
    Tensor given = in(gradient, slot.part);
    Tensor values = Tensor.wrap(slot.values());
    Tensor residual = carriesOver() ? in(feedback().residual().residual(), slot.part) : null;
    if (residual == null) {
      kernels.sum(List.of(given), Weights.times(turn.scale()), values);
    } else {
      kernels.sum(List.of(residual, given), Weights.firstPlus(turn.scale()), residual);
      kernels.copy(residual, values);
    }
    hasLearnt();
    ByteBuffer room = room(slot.maxBytes);
    int size =
        call(
            slot.part,
            "encode",
            () -> {
              slot.codec.encode(slot.values(), turn.step(), turn.rank(), room);
              return room.position();
            });
    out.resizeKeepingRoom((long) Integer.BYTES + size);
    out.write(0, ByteBuffer.allocate(Integer.BYTES).order(ByteOrder.LITTLE_ENDIAN).putInt(0, size));
    out.write(Integer.BYTES, room.flip());
    // Decode even without feedback, so that a codec bug shows here and is not blamed on the
    // network.
    try {
      decode(slot, out);
    } catch (CorruptFrameException e) {
      throw fault(
          slot.part, "cannot decode its own encoding (" + e.getMessage() + ")", e.getCause());
    }
    if (residual != null) {
      kernels.sum(List.of(residual, values), Weights.firstPlus(-1), residual);
      kernels.saturate(residual, Float.MAX_VALUE);
    }
  }

  private ByteBuffer room(int size) {
    if (bytes.capacity() < size) {
      bytes = ByteBuffer.allocate(size);
    }
    return bytes.slice(0, size).order(ByteOrder.LITTLE_ENDIAN);
  }

  /** Decodes a chunk into the part's {@code values} array. */
  private void decode(Slot slot, PagedFrame term) {
    long size = term.size() - Integer.BYTES;
    ByteBuffer head = ByteBuffer.allocate(Integer.BYTES).order(ByteOrder.LITTLE_ENDIAN);
    if (size >= 0) {
      term.read(0, head);
    }
    if (size < 0 || size > slot.maxBytes || head.getInt(0) != size) {
      throw new CorruptFrameException(
          String.format(
              Locale.ROOT,
              "%d bytes are not an encoding of %s by %s",
              term.size(),
              slot.part,
              spec.name()));
    }
    ByteBuffer in = room((int) size);
    term.read(Integer.BYTES, in);
    Arrays.fill(slot.values(), 0);
    try {
      slot.codec.decode(in.flip(), slot.values());
    } catch (RuntimeException e) {
      CorruptFrameException refusal =
          new CorruptFrameException(spec.name() + " refused the bytes: " + e);
      refusal.initCause(e);
      throw refusal;
    } catch (LinkageError e) {
      throw fault(slot.part, "failed in decode: " + e, e);
    }
    if (in.hasRemaining()) {
      throw new CorruptFrameException(
          String.format(Locale.ROOT, "%s left %d bytes unread", spec.name(), in.remaining()));
    }
    if (!Float.isFinite(kernels.maxMagnitude(Tensor.wrap(slot.values())))) {
      throw new CorruptFrameException(spec.name() + " decoded NaN or infinity");
    }
  }

  @Override
  public void attempt(long step, int rank, DataType type) {}

  @Override
  public void merge(
      int piece, List<? extends Frame> terms, Weights weights, float worth, PagedFrame out) {
    throw new UnsupportedOperationException(
        "the encodings of " + spec.name() + " cannot be merged; gather them");
  }

  @Override
  public void decodeAndSum(int piece, List<? extends Frame> terms, Weights weights, Tensor out) {
    Slot slot = slots.get(piece);
    if (sum.length() < slot.part.length()) {
      sum = SegmentedTensor.zeros(slot.part.length());
    }
    Tensor total = sum.slice(0, slot.part.length());
    kernels.clear(total);
    CorruptTermException.checkEach(
        terms,
        (frame, term) -> {
          decode(slot, frame);
          kernels.sum(
              List.of(total, Tensor.wrap(slot.values())),
              Weights.firstPlus(weights.coefficient(term)),
              total);
        });
    kernels.sum(List.of(total), Weights.sum(1, weights.divisor()), total);
    kernels.copy(total, in(out, slot.part));
  }

  /** Measures the residual's bound, because a custom codec's error may exceed its input. */
  @Override
  public void commit() {
    if (gradient != null && carriesOver()) {
      feedback().residual().measureBounds();
    }
    gradient = null;
  }

  @Override
  void saveLearnt(Contents out) {
    for (Slot slot : slots) {
      byte[] state =
          call(slot.part, "save", () -> requireNonNull(slot.codec.save(), "it returned null"));
      if (state.length > slot.maxStateBytes) {
        throw fault(
            slot.part,
            String.format(
                Locale.ROOT,
                "saved %d bytes, and its maxStateBytes is %d",
                state.length,
                slot.maxStateBytes),
            null);
      }
      if (state.length > 0) {
        out.put(STATE + slot.part.name(), state);
      }
    }
  }

  @Override
  long maxLearntBytes() {
    return slots.stream()
        .mapToLong(slot -> Contents.entryBytes(STATE + slot.part.name(), slot.maxStateBytes))
        .sum();
  }

  @Override
  Runnable readLearnt(Checkpoint in) {
    List<CodecProvider.Codec> restored = new ArrayList<>();
    for (Slot slot : slots) {
      CodecProvider.Codec codec = create(slot.part);
      restored.add(codec);
      String name = STATE + slot.part.name();
      if (in.has(name)) {
        byte[] state = in.bytes(name);
        try {
          codec.restore(state);
        } catch (RuntimeException | LinkageError e) {
          throw in.refusal(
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
    return () ->
        IntStream.range(0, slots.size()).forEach(i -> slots.get(i).codec = restored.get(i));
  }

  @Override
  void forgetLearnt() {
    slots.forEach(slot -> slot.codec = create(slot.part));
  }
}
