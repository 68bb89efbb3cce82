/**
 * Distributed training in the tasks of a Spark job; start at {@link
 * io.gradwire.spark.GradwireSpark}. It depends on no codec or training framework.
 */
@NullMarked
package io.gradwire.spark;

import org.jspecify.annotations.NullMarked;
