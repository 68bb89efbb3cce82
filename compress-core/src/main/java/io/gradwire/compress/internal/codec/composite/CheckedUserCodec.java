package io.gradwire.compress.internal.codec.composite;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CodecProvider;
import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.codec.StatefulCodec;
import java.nio.BufferOverflowException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Locale;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Calls a user's codec for one part, validates what it returns, and names it in every error. */
final class CheckedUserCodec {
  /** The limit on a part's elements and an encoding's bytes, since each must fit in one array. */
  private static final int MAX_SIZE = 1 << 30;

  final int maxBytes;
  final int maxStateBytes;

  private final CustomSpec spec;
  private final Layout.Part part;
  private final CodecProvider.Codec codec;

  CheckedUserCodec(CustomSpec spec, Layout.Part part) {
    this.spec = spec;
    this.part = part;
    if (part.length() > MAX_SIZE) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s takes parts of up to 2^30 elements, and %s has %d; split it in the layout",
              spec.name(),
              part,
              part.length()));
    }
    try {
      codec = requireNonNull(spec.provider().create(spec.options(), part), "it returned null");
    } catch (IllegalArgumentException e) {
      throw new IllegalArgumentException(
          "compression \"" + spec.text() + "\": " + e.getMessage(), e);
    } catch (RuntimeException | LinkageError e) {
      throw error("failed in create: " + e, e);
    }
    maxBytes = checkedSize("maxBytes", codec::maxBytes);
    maxStateBytes = checkedSize("maxStateBytes", codec::maxStateBytes);
  }

  private int checkedSize(String method, Supplier<Integer> call) {
    int size = call(method, call);
    if (size < 0 || size > MAX_SIZE) {
      throw error("has a " + method + " of " + size + ", which is not from 0 to 2^30", null);
    }
    return size;
  }

  void encode(float[] values, StatefulCodec.StepParams params, ByteBuffer out) {
    call(
        "encode",
        () -> {
          codec.encode(values, params.step(), params.rank(), out);
          return out;
        });
  }

  void decode(ByteBuffer in, float[] values) {
    Arrays.fill(values, 0);
    try {
      codec.decode(in, values);
    } catch (RuntimeException e) {
      var refusal = new CorruptFrameException(spec.name() + " refused the bytes: " + e);
      refusal.initCause(e);
      throw refusal;
    } catch (LinkageError e) {
      throw error("failed in decode: " + e, e);
    }
    if (in.hasRemaining()) {
      throw new CorruptFrameException(spec.name() + " left " + in.remaining() + " bytes unread");
    }
  }

  byte[] save() {
    byte[] state = call("save", () -> requireNonNull(codec.save(), "it returned null"));
    if (state.length > maxStateBytes) {
      throw error(
          "saved " + state.length + " bytes, and its maxStateBytes is " + maxStateBytes, null);
    }
    return state;
  }

  void restore(CheckpointEntryReader in, String entry) {
    byte[] state = in.bytes(entry);
    try {
      codec.restore(state);
    } catch (RuntimeException | LinkageError e) {
      throw in.error(
          "%s refused the entry \"%s\" (%s); use the options that saved it, or start without it",
          spec.name(), entry, e);
    }
  }

  private <T> T call(String method, Supplier<T> call) {
    try {
      return call.get();
    } catch (BufferOverflowException e) {
      throw error("wrote more than its maxBytes in " + method, e);
    } catch (RuntimeException | LinkageError e) {
      throw error("failed in " + method + ": " + e, e);
    }
  }

  IllegalStateException error(String problem, @Nullable Throwable cause) {
    String codecName = spec.name() + " (" + spec.provider().getClass().getName() + ")";
    return new IllegalStateException(
        String.format(
            Locale.ROOT,
            "the codec %s, on the part %s, %s; check it with testkit's CodecContract",
            codecName,
            part,
            problem),
        cause);
  }
}
