/** What the builder and the environment say, checked and typed. */
@NullMarked
package io.gradwire.internal.settings;

import org.jspecify.annotations.NullMarked;
