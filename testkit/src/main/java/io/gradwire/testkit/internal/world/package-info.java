/**
 * The modelled clock, network and processes that the simulations run on. It knows the transport's
 * contract, and has no protocol of its own.
 */
@NullMarked
package io.gradwire.testkit.internal.world;

import org.jspecify.annotations.NullMarked;
