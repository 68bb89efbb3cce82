/**
 * Keys, certificates and the allow-list: who a process is, and which peers it accepts. The JDK does
 * all cryptography, and this package knows nothing of sockets.
 */
@NullMarked
package io.gradwire.transport.internal.trust;

import org.jspecify.annotations.NullMarked;
