/**
 * Who a process is, and whom it lets in. The JDK does all cryptography; this package only arranges
 * keys and certificates, and knows nothing of sockets.
 */
@NullMarked
package io.gradwire.transport.internal.trust;

import org.jspecify.annotations.NullMarked;
