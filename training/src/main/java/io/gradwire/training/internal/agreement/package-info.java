/**
 * How workers compare their data and agree on an outcome: they gather messages, hashes and errors.
 * {@code ReplicaGroup} hides whether they talk directly or through servers. It may use the
 * collectives, and knows no model.
 */
@NullMarked
package io.gradwire.training.internal.agreement;

import org.jspecify.annotations.NullMarked;
