package io.gradwire.jmh;

import io.gradwire.compress.internal.kernel.KernelChoice;
import org.openjdk.jmh.annotations.Param;

/** A benchmark of one form of the kernels. Under {@code cuda} its tensors lie on the first GPU. */
public abstract class OnKernels extends Timed {
  @Param("vector")
  public String form;

  @Param("1")
  public int threads;

  KernelChoice choice() {
    return new KernelChoice(form, threads);
  }
}
