/**
 * ZeRO-style sharding, in which each worker owns a range of every part: the collectives on shards,
 * their checkpoints, {@code ShardedParameters}, and the step of a sharded replica. It may use the
 * synchronous, modelstate and checkpoint packages.
 */
@NullMarked
package io.gradwire.training.internal.shard;

import org.jspecify.annotations.NullMarked;
