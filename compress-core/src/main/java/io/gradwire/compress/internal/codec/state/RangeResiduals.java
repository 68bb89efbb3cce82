package io.gradwire.compress.internal.codec.state;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.kernel.Kernels;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The two residuals of one range of a gradient. The rank's own residual holds what encoding its
 * gradients has dropped. Its owner residual holds what encoding the merged sums has dropped.
 */
public final class RangeResiduals {
  private final Kernels kernels;
  private final List<Layout.Part> parts;
  private final long length;
  private final boolean withMomentum;
  private @Nullable GradientResidual own;
  private OwnerResidual owner;

  RangeResiduals(Kernels kernels, List<Layout.Part> parts, boolean withMomentum) {
    this.kernels = kernels;
    this.parts = parts;
    this.withMomentum = withMomentum;
    length = parts.stream().mapToLong(Layout.Part::length).sum();
    owner = new OwnerResidual(kernels, new RangeSlicing.Contiguous(List.of(0L, length)));
  }

  /** The parts of the range, which lie end to end in its residuals. */
  List<Layout.Part> parts() {
    return parts;
  }

  long length() {
    return length;
  }

  boolean hasMomentum() {
    return withMomentum;
  }

  /** Whether the own residual has been allocated. */
  public boolean hasOwn() {
    return own != null;
  }

  /** Allocates the residual on first use, so that a codec which only decodes holds no state. */
  public GradientResidual own() {
    if (own == null) {
      own = new GradientResidual(kernels, length, withMomentum);
    }
    return own;
  }

  /** The current owner residual. A reset or a restore replaces this object. */
  public OwnerResidual owner() {
    return owner;
  }

  /** See {@link OwnerResidual#commit}. */
  public void commit() {
    owner.commit(this::own);
  }

  /** See {@link CodecState#reset}. */
  Runnable reset() {
    GradientResidual oldOwn = own;
    OwnerResidual oldOwner = owner;
    own = null;
    owner = owner.emptyCopy();
    return () -> {
      own = oldOwn;
      owner = oldOwner;
    };
  }
}
