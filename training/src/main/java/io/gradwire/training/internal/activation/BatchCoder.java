package io.gradwire.training.internal.activation;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.frame.Span;
import io.gradwire.compress.internal.kernel.DeltaCode;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.tensor.HalfFloats;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * Encodes and decodes the batches of one direction of an activation channel. Each sample has its own mode.
 *
 * <pre>
 * | a mode u8 for each sample | the samples |
 * </pre>
 *
 * Samples are applied in order, so an id may occur twice in a batch.
 */
final class BatchCoder {
  /** The uncompressed elements. The sample's buffer is left unchanged. */
  private static final byte WHOLE = 0;

  /** The quantized elements. */
  private static final byte DIRECT = 1;

  /** The uncompressed elements, which also become the sample's buffer. */
  private static final byte FIRST = 2;

  /** The quantized difference from the buffer, then the low 32 bits of the buffer's new hash. */
  private static final byte DELTA = 3;

  /** From this magnitude on a square overflows, so training has diverged or is about to. */
  private static final float HUGE = 0x1p64f;

  /** If the buffer is this many times larger than the sample, the quantization error of their difference would drown the sample. With few bits the limit is lower: the number of steps between quantization levels. */
  private static final float MOST_SHRINKAGE = 16;

  /** A sample this many times larger than its buffer is an outlier, or has nothing in common with the buffer. */
  private static final float MOST_GROWTH = 4096;

  /** Within the limits above, an updated buffer is at most this many times the sample's magnitude. */
  private static final float HEADROOM = 8;

  private final Kernels kernels;
  private final @Nullable DeltaCode code;
  private final @Nullable Buffers buffers;
  private final PagedFrame staging = new PagedFrame();

  /** With a null {@code code} every sample is sent uncompressed. With a null cache, values are quantized instead of differences. */
  BatchCoder(Kernels kernels, @Nullable DeltaCode code, @Nullable Buffers buffers) {
    this.kernels = kernels;
    this.code = code;
    this.buffers = buffers;
  }

  long maxBytes(Form form) {
    long coded = code == null ? 0 : code.bytes(form.length()) + Integer.BYTES;
    return Message.padded(form.count())
        + form.count() * Message.padded(Math.max(form.sampleBytes(), coded));
  }

  private long bytes(byte mode, Form form) {
    return mode == WHOLE || mode == FIRST
        ? form.sampleBytes()
        : requireNonNull(code).bytes(form.length());
  }

  /** Encodes a batch without using the cache, on whichever device holds it. */
  void encode(Form form, Tensor batch, Message out) {
    byte[] modes = new byte[form.count()];
    if (code != null && batch.length() > 0) {
      boolean tame = kernels.maxMagnitude(batch) < HUGE;
      for (int i = 0; i < modes.length; i++) {
        modes[i] = tame || kernels.maxMagnitude(form.samples(batch, i, 1)) < HUGE ? DIRECT : WHOLE;
      }
    }
    out.frame.write(out.reserve(modes.length).at(), modes, modes.length);
    for (int i = 0, n; i < modes.length; i += n) {
      n = alike(modes, i, form);
      Tensor samples = form.samples(batch, i, n);
      Span span = out.reserve(n * bytes(modes[i], form));
      if (modes[i] == DIRECT) {
        kernels.encodeDelta(samples, null, requireNonNull(code), span);
      } else {
        kernels.copy(samples, span.asTensor(samples.length(), form.type()));
      }
    }
  }

  /** Encodes a batch of activations, and updates their buffers. */
  void encode(Form form, long[] ids, long shape, Tensor batch, Message out) {
    if (buffers == null || batch.length() == 0) {
      encode(form, batch, out);
      return;
    }
    Tensor onHost = hostFor(batch);
    if (isOnDevice(batch)) {
      kernels.copy(batch, onHost);
    }
    byte[] modes = new byte[form.count()];
    long modesAt = out.reserve(modes.length).at();
    for (int i = 0; i < modes.length; i++) {
      modes[i] = encodeSample(buffers, form, ids[i], shape, form.samples(onHost, i, 1), out);
    }
    out.frame.write(modesAt, modes, modes.length);
  }

  private byte encodeSample(
      Buffers kept, Form form, long id, long shape, Tensor sample, Message out) {
    float magnitude = kernels.maxMagnitude(sample);
    float largest = Math.min(HalfFloats.largest(form.type()), HalfFloats.largest(kept.type()));
    boolean tame = magnitude < Math.min(HUGE, largest / HEADROOM);
    Tensor buffer = tame ? kept.load(id, shape, form.length()) : null;
    if (buffer != null) {
      float before = kernels.maxMagnitude(buffer);
      float shrinkage = Math.min(MOST_SHRINKAGE, (float) ((1 << requireNonNull(code).bits()) - 1));
      if (before <= shrinkage * magnitude && magnitude <= MOST_GROWTH * before) {
        kernels.encodeDelta(sample, buffer, requireNonNull(code), out.reserve(bytes(DELTA, form)));
        out.putInt((int) kept.store(id, shape, form.length()));
        return DELTA;
      }
    }
    Tensor whole = out.reserve(form.sampleBytes()).asTensor(form.length(), form.type());
    kernels.copy(sample, whole);
    return tame && keep(kept, id, shape, whole) ? FIRST : WHOLE;
  }

  private boolean keep(Buffers kept, long id, long shape, Tensor whole) {
    boolean fits = kept.hasRoom(id, whole.length());
    if (fits) {
      kernels.copy(whole, kept.scratch(whole.length()));
      kept.store(id, shape, whole.length());
    }
    return fits;
  }

  /** Reads the modes, and checks that the rest of the message has the length of their samples. */
  byte[] modes(Form form, Message in) {
    long modesAt = in.take(form.count()).at();
    byte[] modes = new byte[form.count()];
    in.frame.read(modesAt, modes, modes.length);
    long total = 0;
    for (byte mode : modes) {
      boolean possible =
          buffers == null ? mode == DIRECT && code != null : mode == FIRST || mode == DELTA;
      if (mode != WHOLE && (!possible || form.length() == 0)) {
        throw new Message.Malformed("a sample in a mode that this spec does not have");
      }
      total += Message.padded(bytes(mode, form)) + (mode == DELTA ? Integer.BYTES : 0);
    }
    if (total != in.remaining()) {
      throw new Message.Malformed(
          String.format(Locale.ROOT, "%d bytes for samples that take %d", in.remaining(), total));
    }
    return modes;
  }

  /** Decodes a batch without using the cache. */
  void decode(Form form, byte[] modes, Message in, Tensor batch) {
    for (int i = 0, n; i < modes.length; i += n) {
      n = alike(modes, i, form);
      Tensor samples = form.samples(batch, i, n);
      Span span = in.take(n * bytes(modes[i], form));
      if (modes[i] == DIRECT) {
        kernels.decodeDelta(span, requireNonNull(code), false, samples);
      } else {
        kernels.copy(span.asTensor(samples.length(), form.type()), samples);
      }
    }
  }

  /** Decodes a batch of activations, and updates their buffers exactly as the sender updated its own. */
  void decode(Form form, long[] ids, long shape, byte[] modes, Message in, Tensor batch) {
    if (buffers == null || batch.length() == 0) {
      decode(form, modes, in, batch);
      return;
    }
    Tensor onHost = hostFor(batch);
    for (int i = 0; i < modes.length; i++) {
      Span span = in.take(bytes(modes[i], form));
      Tensor sample =
          modes[i] == DELTA
              ? applyDelta(buffers, form, ids[i], shape, span, in.getInt())
              : span.asTensor(form.length(), form.type());
      if (modes[i] == FIRST && !keep(buffers, ids[i], shape, sample)) {
        throw new Message.Malformed("more buffers than this end has room for");
      }
      kernels.copy(sample, form.samples(onHost, i, 1));
    }
    if (isOnDevice(batch)) {
      kernels.copy(onHost, batch);
    }
  }

  private Tensor applyDelta(Buffers kept, Form form, long id, long shape, Span delta, int check) {
    Tensor buffer = kept.load(id, shape, form.length());
    if (buffer == null) {
      throw new Message.Malformed("a change of sample " + id + ", which has no buffer here");
    }
    kernels.decodeDelta(delta, requireNonNull(code), true, buffer);
    if ((int) kept.store(id, shape, form.length()) != check) {
      throw new Message.Malformed("a change of sample " + id + " that gives another buffer here");
    }
    return buffer;
  }

  /** How many samples from {@code first} on can be coded in one kernel pass, with the same bytes as in one pass each. */
  private int alike(byte[] modes, int first, Form form) {
    boolean joins =
        bytes(modes[first], form) % Integer.BYTES == 0
            && (modes[first] == WHOLE || form.length() % requireNonNull(code).block() == 0);
    int end = first + 1;
    while (joins && end < modes.length && modes[end] == modes[first]) {
      end++;
    }
    return end - first;
  }

  private static boolean isOnDevice(Tensor batch) {
    return SegmentedTensor.cast(batch).device() != SegmentedTensor.HOST;
  }

  /** The buffers are on the host, so a batch on a GPU is staged there in a single copy. */
  private Tensor hostFor(Tensor batch) {
    if (!isOnDevice(batch)) {
      return batch;
    }
    staging.resizeKeepingRoom(batch.length() * batch.dataType().bytes());
    return staging.asTensor(0, batch.length(), batch.dataType());
  }
}
