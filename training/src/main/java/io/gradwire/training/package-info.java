/** What an adapter takes and returns, whatever its framework. */
@NullMarked
package io.gradwire.training;

import org.jspecify.annotations.NullMarked;
