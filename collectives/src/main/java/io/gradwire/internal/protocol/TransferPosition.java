package io.gradwire.internal.protocol;

/**
 * The position of a send or a receive among its worker's collective calls.
 *
 * @param rounds how many rounds had finished when the transfer began
 * @param exact whether no call was unfinished at that time, so that the count does not depend on
 *     timing
 */
record TransferPosition(long rounds, boolean exact) {}
