/**
 * The one container for saved state, on disk or in memory: named entries under a version and a
 * checksum. It uses tensors and frames, and knows nothing of what the entries mean.
 */
@NullMarked
package io.gradwire.compress.internal.checkpoint;

import org.jspecify.annotations.NullMarked;
