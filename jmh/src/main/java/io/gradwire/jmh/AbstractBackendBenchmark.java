package io.gradwire.jmh;

import io.gradwire.compress.internal.kernel.KernelChoice;
import org.openjdk.jmh.annotations.Param;

/**
 * The base of benchmarks that run on one kernel backend. With {@code cuda}, their tensors are on
 * the first GPU.
 */
public abstract class AbstractBackendBenchmark extends AbstractBenchmark {
  @Param("vector")
  public String form;

  @Param("1")
  public int threads;

  KernelChoice choice() {
    return new KernelChoice(form, threads);
  }
}
