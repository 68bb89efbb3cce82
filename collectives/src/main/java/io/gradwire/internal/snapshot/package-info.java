/**
 * The one form in which a model's state goes from worker to worker: a small <i>manifest</i>, and
 * the model's tensors cut into numbered <i>pieces</i>. A {@link
 * io.gradwire.internal.snapshot.SnapshotWriter} makes both, and a {@link
 * io.gradwire.internal.snapshot.SnapshotLoader} checks each piece against the manifest and writes
 * it into the model. So neither end holds a second model on its heap, and the pieces may come from
 * several workers, in any order.
 *
 * <p>This package does not know who carries the bytes. It may use {@code exchange} and {@code
 * wire}.
 */
@NullMarked
package io.gradwire.internal.snapshot;

import org.jspecify.annotations.NullMarked;
