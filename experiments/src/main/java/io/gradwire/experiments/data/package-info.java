/**
 * The data sets for training runs: WordNet's definitions, images in IDX files, and plain text. It
 * uses no training framework.
 */
@NullMarked
package io.gradwire.experiments.data;

import org.jspecify.annotations.NullMarked;
