/** Runs the workers and the parameter server of the adapters' contract suite inside one JVM. */
@NullMarked
package io.gradwire.testkit.internal.adapter;

import org.jspecify.annotations.NullMarked;
