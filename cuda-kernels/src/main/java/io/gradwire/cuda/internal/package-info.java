/**
 * The CUDA backend of the kernels, built on JCuda's driver API and compress-core. compress-core
 * finds {@link io.gradwire.cuda.internal.CudaAccelerator} on the class path; nothing else here is
 * used from outside. The CUDA C is in {@code src/main/cuda}, and ships as PTX.
 */
@NullMarked
package io.gradwire.cuda.internal;

import org.jspecify.annotations.NullMarked;
