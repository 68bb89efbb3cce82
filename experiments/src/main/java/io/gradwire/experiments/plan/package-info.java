/**
 * The {@code plan} command, which predicts the cost of a step under each compression spec from
 * short timings of the real codecs and a model of the link. It uses no training framework.
 */
@NullMarked
package io.gradwire.experiments.plan;

import org.jspecify.annotations.NullMarked;
