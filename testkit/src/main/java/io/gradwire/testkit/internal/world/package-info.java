/**
 * The simulated clock, network and processes that both fault simulations run on. It implements the
 * transport's contract, and contains no protocol logic.
 */
@NullMarked
package io.gradwire.testkit.internal.world;

import org.jspecify.annotations.NullMarked;
