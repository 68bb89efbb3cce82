/**
 * Distributed training for the Deep Java Library; start at {@link io.gradwire.djl.GradwireDjl}. It
 * builds on the training module, and uses no codecs or sockets directly.
 */
@NullMarked
package io.gradwire.djl;

import org.jspecify.annotations.NullMarked;
