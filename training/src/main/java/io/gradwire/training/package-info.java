/**
 * The framework-independent training API: replicas, local updates, sharded parameters, pipelines
 * and activation channels, with their options. The adapters take and return these types. It builds
 * on the collectives and uses no training framework.
 */
@NullMarked
package io.gradwire.training;

import org.jspecify.annotations.NullMarked;
