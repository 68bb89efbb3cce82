/** The {@code gradwire} command: flags, processes and reports. Not a library. */
@NullMarked
package io.gradwire.cli;

import org.jspecify.annotations.NullMarked;
