/** Labelled examples: WordNet's definitions, and images in IDX files. */
@NullMarked
package io.gradwire.workloads.internal.data;

import org.jspecify.annotations.NullMarked;
