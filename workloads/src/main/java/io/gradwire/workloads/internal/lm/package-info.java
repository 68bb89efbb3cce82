/**
 * A byte-level causal transformer in DJL, whole or in pipeline stages. It compiles against DJL's
 * API, and needs an engine only to run.
 */
@NullMarked
package io.gradwire.workloads.internal.lm;

import org.jspecify.annotations.NullMarked;
