/**
 * Distributed training for Deeplearning4j; start at {@link io.gradwire.dl4j.GradwireDl4j}. It
 * builds on the training module, and uses no codecs or sockets directly.
 */
@NullMarked
package io.gradwire.dl4j;

import org.jspecify.annotations.NullMarked;
