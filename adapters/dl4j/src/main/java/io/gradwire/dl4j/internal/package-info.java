/** The hooks into DL4J 1.0.0-M2.1, and its update rule split around the reduction. */
@NullMarked
package io.gradwire.dl4j.internal;

import org.jspecify.annotations.NullMarked;
