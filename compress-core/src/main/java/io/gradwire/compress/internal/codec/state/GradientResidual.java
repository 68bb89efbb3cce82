package io.gradwire.compress.internal.codec.state;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.MomentumUpdate;
import io.gradwire.compress.internal.kernel.SparseVector;
import org.jspecify.annotations.Nullable;

/**
 * The error-feedback state for one range of a gradient: the residual v, which has not been sent
 * yet, and the momentum buffer u.
 */
public final class GradientResidual {
  private final Kernels kernels;
  private Tensor residual;
  private @Nullable Tensor velocity;

  // Bounds on |u| and |v|. They go through the same float operations as the elements, and rounding
  // is monotonic, so a finite bound proves that no element overflows.
  private float velocityBound;
  private float residualBound;

  private final ThresholdEstimator estimator = new ThresholdEstimator();
  private float threshold;

  public GradientResidual(Kernels kernels, long length, boolean withMomentum) {
    this.kernels = kernels;
    residual = kernels.allocate(length);
    velocity = withMomentum ? kernels.allocate(length) : null;
  }

  public Tensor residual() {
    return residual;
  }

  double sumOfSquares() {
    moveToCurrentDevice();
    return kernels.sumOfSquares(residual);
  }

  @Nullable Tensor velocity() {
    return velocity;
  }

  /**
   * Moves v and u to the gradient's device, in case they were restored before the device was known.
   */
  public void moveToCurrentDevice() {
    residual = kernels.moveToCurrentDevice(residual);
    velocity = velocity == null ? null : kernels.moveToCurrentDevice(velocity);
  }

  /** Recomputes the bounds from the elements, after a change that did not update them. */
  public void measureBounds() {
    residualBound = kernels.maxMagnitude(residual);
    velocityBound = velocity == null ? 0 : kernels.maxMagnitude(velocity);
  }

  /**
   * Whether values up to these magnitudes can be added to v and u without overflow. Measures them
   * if the current bounds are too loose to decide.
   */
  public boolean hasRoomFor(float toResidual, float toVelocity) {
    moveToCurrentDevice();
    if (!boundsAllow(toResidual, toVelocity)) {
      measureBounds();
    }
    return boundsAllow(toResidual, toVelocity);
  }

  private boolean boundsAllow(float toResidual, float toVelocity) {
    return Float.isFinite(residualBound + toResidual) && Float.isFinite(velocityBound + toVelocity);
  }

  /**
   * Raises the bound on v, for a change by the caller that grows no element by more than this
   * magnitude. Returns false, and raises nothing, if that change could overflow.
   */
  public boolean tryReserve(float magnitude) {
    boolean fits = hasRoomFor(magnitude, 0);
    if (fits) {
      residualBound += magnitude;
    }
    return fits;
  }

  /** Returns v on the current device, for a change of any size. */
  public Tensor residualToChange() {
    moveToCurrentDevice();
    return swap(residual);
  }

  /** Replaces v with a finite tensor from {@link Kernels#allocate}, and returns the old v. */
  public Tensor swap(Tensor next) {
    Tensor old = residual;
    residual = next;
    // The loosest bound, so that hasRoomFor measures v whenever the answer matters.
    residualBound = Float.MAX_VALUE;
    return old;
  }

  /** Whether a gradient with this largest magnitude leaves every element finite. */
  public boolean canAccumulate(float magnitude, MomentumUpdate update) {
    moveToCurrentDevice();
    float g = update.scale() * magnitude;
    return Float.isFinite(update.residual(residualBound, update.velocity(velocityBound, g), g));
  }

  /** Adds a gradient, and selects the k largest magnitudes. Zeros are never selected. */
  public void addAndSelect(
      Tensor gradient, float magnitude, MomentumUpdate update, int k, SparseVector out) {
    velocityBound = update.velocity(velocityBound, update.scale() * magnitude);
    threshold =
        estimator.select(
            kernels,
            residual,
            k,
            out,
            floor ->
                kernels.accumulateAndSelect(
                    gradient, update, velocity, residual, k, (float) floor, out));
  }

  /** Subtracts the values that were sent from v, which leaves their rounding error in it. */
  public void subtractSent(SparseVector sent, boolean masking) {
    float remaining = kernels.subtractAndMask(sent, residual, masking ? velocity : null);
    residualBound = Math.max(remaining, sent.size() < residual.length() ? threshold : 0);
  }
}
