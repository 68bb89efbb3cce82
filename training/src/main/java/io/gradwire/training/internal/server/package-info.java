/**
 * Training through parameter servers: averaging gradients there, the strategy for {@code ssp} and
 * {@code async}, and joining without links between the workers. Only this package uses the servers'
 * client, and only {@code ReplicaFactory} uses this package, through {@code ServerTraining}.
 */
@NullMarked
package io.gradwire.training.internal.server;

import org.jspecify.annotations.NullMarked;
