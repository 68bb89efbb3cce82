package io.gradwire.compress.internal.codec;

import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.kernel.Kernels;
import org.jspecify.annotations.Nullable;

/** The error feedback of a run codec: a residual and a carry, or nothing if it is off. */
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

  /** The same with nothing in it. */
  Feedback fresh() {
    return new Feedback(kernels, parts, on, carry.fresh());
  }

  boolean isOn() {
    return on;
  }

  Carry carry() {
    return carry;
  }

  /** Made on first use, so that a compressor which only decodes holds no state. */
  Residual residual() {
    if (residual == null) {
      residual = new Residual(kernels, parts.length(), false);
    }
    return residual;
  }

  /**
   * Makes ready to encode values up to this magnitude, unless that could overflow the residual. No
   * run codec drops more than the largest magnitude that it is given.
   */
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

  /** Checks the saved entries, and says whether {@code scale} times them can be added. */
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
