/**
 * Reads, checks and types the settings from the builder, the environment and launchers. This
 * package may use compress-core and the transport, and no other internal package of this module.
 */
@NullMarked
package io.gradwire.internal.settings;

import org.jspecify.annotations.NullMarked;
