/**
 * Messages of bytes between peers, in order, with back-pressure and a watch on the peer's life.
 * This package is what the layers above see. It knows nothing of tensors or ranks.
 */
@NullMarked
package io.gradwire.transport.internal;

import org.jspecify.annotations.NullMarked;
