package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.Tensor;
import org.jspecify.annotations.Nullable;

/**
 * What {@link Kernels#rebase} works on: tensors of one length, all fp32 but {@code own}.
 *
 * @param own the worker's weights
 * @param baseline its weights after the last rebase
 * @param residual its unsent progress; null counts as zeros
 * @param previous its progress at the last rebase; null counts as zeros
 * @param change receives the filtered progress; if null, that is added to the residual instead
 */
public record RebaseOperands(
    Tensor own,
    Tensor baseline,
    Tensor shared,
    @Nullable Tensor residual,
    @Nullable Tensor previous,
    @Nullable Tensor change) {}
