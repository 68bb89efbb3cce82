/**
 * The transport's interface to the layers above: ordered byte messages between peers, with flow
 * control and detection of silent peers. It knows nothing of tensors or ranks.
 */
@NullMarked
package io.gradwire.transport.internal;

import org.jspecify.annotations.NullMarked;
