package io.gradwire.internal.protocol;

/**
 * Where a send or a receive stands among its worker's collective calls.
 *
 * @param rounds how many had been finished when it began
 * @param exact whether none was unfinished then, so that timing had no part in that count
 */
record Place(long rounds, boolean exact) {}
