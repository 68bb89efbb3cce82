package io.gradwire.compress.internal.kernel;

/** The factors of {@link Kernels#rebase}. */
public record RebaseRule(float decay, float keep, float lead) {}
