/**
 * The checkpoint container for all saved state, on disk or in memory: named entries with a version
 * and a checksum. It uses tensors and frames, and does not interpret the entries.
 */
@NullMarked
package io.gradwire.compress.internal.checkpoint;

import org.jspecify.annotations.NullMarked;
