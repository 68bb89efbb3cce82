/** The commands that print a result and exit: {@code keygen}, {@code status} and {@code doctor}. */
@NullMarked
package io.gradwire.cli.admin;

import org.jspecify.annotations.NullMarked;
