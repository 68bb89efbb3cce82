/**
 * The demo models: a classifier in DL4J, and a byte-level causal transformer in DJL that runs whole
 * or in pipeline stages. The transformer compiles against DJL's API, and needs an engine only to
 * run.
 */
@NullMarked
package io.gradwire.experiments.model;

import org.jspecify.annotations.NullMarked;
