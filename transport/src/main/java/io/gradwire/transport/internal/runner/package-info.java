/**
 * Runs a protocol's state machines on real threads: the queue of a transport's events, the thread
 * that handles them, and the clock. Groups, parameter servers and their clients all use it. It uses
 * only the transport's interface.
 */
@NullMarked
package io.gradwire.transport.internal.runner;

import org.jspecify.annotations.NullMarked;
