/**
 * Who is in the group: the coordinator that admits workers and orders the views, and a worker's
 * side of talking to it. The coordinator is never on the data path.
 */
@NullMarked
package io.gradwire.internal.membership;

import org.jspecify.annotations.NullMarked;
