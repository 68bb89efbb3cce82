package io.gradwire.compress.internal.codec;

import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.kernel.Kernels;
import org.jspecify.annotations.Nullable;

/** The error-feedback state of a codec: the rank's own residual and its owner residual. It holds nothing if feedback is off. */
final class Feedback {
  private final Kernels kernels;
  private final PartView parts;
  private final boolean on;
  private final Carry carry;
  private @Nullable Residual residual;

  Feedback(Kernels kernels, PartView parts, boolean on) {
    this(kernels, parts, on, new Carry(kernels, parts));
  }

  private Feedback(Kernels kernels, PartView parts, boolean on, Carry carry) {
    this.kernels = kernels;
    this.parts = parts;
    this.on = on;
    this.carry = carry;
  }

  /** Returns a copy with the same settings and no state. */
  Feedback fresh() {
    return new Feedback(kernels, parts, on, carry.fresh());
  }

  boolean isOn() {
    return on;
  }

  Carry carry() {
    return carry;
  }

  /** Allocates the residual on first use, so that a compressor which only decodes holds no state. */
  Residual residual() {
    if (residual == null) {
      residual = new Residual(kernels, parts.length(), false);
    }
    return residual;
  }

  /** Prepares to encode values up to this magnitude. Returns false if that could overflow the residual. A stateless codec never drops more than the largest magnitude in its input. */
  boolean admit(float magnitude) {
    if (!on) {
      return true;
    }
    boolean room = residual().hasRoomFor(magnitude);
    if (room) {
      residual().widenBound(magnitude);
    }
    return room;
  }

  double squares() {
    return residual == null ? 0 : residual.squares();
  }

  void save(Contents out) {
    if (residual != null) {
      SavedResiduals.save(parts.parts(), residual, out);
    }
    carry.save(out);
  }

  long maxBytes() {
    return on ? SavedResiduals.maxBytes(parts.parts(), false) + Carry.maxBytes(parts) : 0;
  }

  /** Validates the saved entries, and returns whether {@code scale} times them can be added without overflow. */
  boolean canAbsorb(SavedResiduals saved, float scale) {
    if (!on) {
      return true;
    }
    float peak = Math.abs(scale) * saved.measure(parts.parts(), false).residual();
    return carry.canAbsorb(saved, scale)
        && (residual == null ? Float.isFinite(peak) : residual.hasRoomFor(peak));
  }

  void absorb(SavedResiduals saved, float scale) {
    if (on && saved.holdsAny(parts.parts())) {
      saved.addTo(parts.parts(), residual(), scale);
    }
    carry.absorb(saved, scale);
  }
}
