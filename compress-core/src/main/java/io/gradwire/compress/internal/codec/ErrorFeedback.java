package io.gradwire.compress.internal.codec;

import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.kernel.Kernels;
import org.jspecify.annotations.Nullable;

/**
 * The error-feedback state of a codec: the rank's own residual and its owner residual. It holds
 * nothing if feedback is off.
 */
final class ErrorFeedback {
  private final Kernels kernels;
  private final PartView parts;
  private final boolean enabled;
  private final OwnerResidual ownerResidual;
  private @Nullable GradientResidual residual;

  ErrorFeedback(Kernels kernels, PartView parts, boolean enabled) {
    this(kernels, parts, enabled, new OwnerResidual(kernels, parts));
  }

  private ErrorFeedback(
      Kernels kernels, PartView parts, boolean enabled, OwnerResidual ownerResidual) {
    this.kernels = kernels;
    this.parts = parts;
    this.enabled = enabled;
    this.ownerResidual = ownerResidual;
  }

  /** Returns a copy with the same settings and no state. */
  ErrorFeedback emptyCopy() {
    return new ErrorFeedback(kernels, parts, enabled, ownerResidual.emptyCopy());
  }

  boolean isEnabled() {
    return enabled;
  }

  OwnerResidual ownerResidual() {
    return ownerResidual;
  }

  /**
   * Allocates the residual on first use, so that a compressor which only decodes holds no state.
   */
  GradientResidual residual() {
    if (residual == null) {
      residual = new GradientResidual(kernels, parts.length(), false);
    }
    return residual;
  }

  /**
   * Prepares to encode values up to this magnitude. Returns false if that could overflow the
   * residual. A stateless codec never drops more than the largest magnitude in its input.
   */
  boolean tryReserve(float magnitude) {
    if (!enabled) {
      return true;
    }
    boolean fits = residual().hasRoomFor(magnitude);
    if (fits) {
      residual().widenBound(magnitude);
    }
    return fits;
  }

  double sumOfSquares() {
    return residual == null ? 0 : residual.sumOfSquares();
  }

  void save(CheckpointWriter out) {
    if (residual != null) {
      SavedResiduals.save(parts.parts(), residual, out);
    }
    ownerResidual.save(out);
  }

  long maxBytes() {
    return enabled
        ? SavedResiduals.maxBytes(parts.parts(), false) + OwnerResidual.maxBytes(parts)
        : 0;
  }

  /**
   * Validates the saved entries, and returns whether {@code scale} times them can be added without
   * overflow.
   */
  boolean canAbsorb(SavedResiduals saved, float scale) {
    if (!enabled) {
      return true;
    }
    float peak = Math.abs(scale) * saved.measure(parts.parts(), false).residual();
    return ownerResidual.canAbsorb(saved, scale)
        && (residual == null ? Float.isFinite(peak) : residual.hasRoomFor(peak));
  }

  void absorb(SavedResiduals saved, float scale) {
    if (enabled && saved.hasAny(parts.parts())) {
      saved.addTo(parts.parts(), residual(), scale);
    }
    ownerResidual.absorb(saved, scale);
  }
}
