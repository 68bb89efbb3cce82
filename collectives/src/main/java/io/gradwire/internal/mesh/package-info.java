/**
 * The links between workers, as state machines with no I/O, threads or clock. A link delivers each
 * message once and in order across any number of broken connections, or else is lost for good.
 */
@NullMarked
package io.gradwire.internal.mesh;

import org.jspecify.annotations.NullMarked;
