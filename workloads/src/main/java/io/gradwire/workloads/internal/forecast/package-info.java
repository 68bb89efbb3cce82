/**
 * Predicts what a step costs under each scheme, from short timings of the real codecs and a model
 * of the link.
 */
@NullMarked
package io.gradwire.workloads.internal.forecast;

import org.jspecify.annotations.NullMarked;
