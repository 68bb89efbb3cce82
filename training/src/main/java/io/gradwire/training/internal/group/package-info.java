/**
 * What workers do together around training, whatever they train: gather messages and errors, and
 * save and restore checkpoints. {@code ReplicaGroup} hides whether they talk directly or through
 * servers. It may use the collectives and the checkpoint package, and knows no model.
 */
@NullMarked
package io.gradwire.training.internal.group;

import org.jspecify.annotations.NullMarked;
