/**
 * Training through parameter servers: averaging gradients there, the strategy for {@code ssp} and
 * {@code async}, and joining without links between the workers. The module {@code training} finds
 * {@code ServerStrategyFactory} through {@code ServiceLoader}, and knows nothing else of the
 * servers.
 */
@NullMarked
package io.gradwire.server.internal.training;

import org.jspecify.annotations.NullMarked;
