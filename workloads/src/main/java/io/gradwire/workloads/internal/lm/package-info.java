/** A causal transformer over bytes in DJL, whole or in stages. Only running it needs an engine. */
@NullMarked
package io.gradwire.workloads.internal.lm;

import org.jspecify.annotations.NullMarked;
