package io.gradwire.compress.internal.codec.state;

import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.kernel.Kernels;
import org.jspecify.annotations.Nullable;

/**
 * The two residuals of one range of a gradient. The rank's own residual holds what encoding its
 * gradients has dropped. Its owner residual holds what encoding the merged sums has dropped.
 */
public final class RangeResiduals {
  final PartView parts;
  final boolean hasMomentum;

  private final Kernels kernels;
  private final OwnerSlicing slicing;
  private @Nullable GradientResidual own;
  private OwnerResidual owner;

  RangeResiduals(Kernels kernels, PartView parts, boolean hasMomentum, OwnerSlicing slicing) {
    this.kernels = kernels;
    this.parts = parts;
    this.hasMomentum = hasMomentum;
    this.slicing = slicing;
    owner = new OwnerResidual(kernels, slicing);
  }

  /** Whether the own residual has been allocated. */
  public boolean hasOwn() {
    return own != null;
  }

  /** Allocates the residual on first use, so that a codec which only decodes holds no state. */
  public GradientResidual own() {
    if (own == null) {
      own = new GradientResidual(kernels, parts.length(), hasMomentum);
    }
    return own;
  }

  /** The current owner residual. A reset or a restore replaces this object. */
  public OwnerResidual owner() {
    return owner;
  }

  /** See {@link CodecState#reset}. */
  Runnable reset() {
    GradientResidual oldOwn = own;
    OwnerResidual oldOwner = owner;
    own = null;
    owner = new OwnerResidual(kernels, slicing);
    return () -> {
      own = oldOwn;
      owner = oldOwner;
    };
  }
}
