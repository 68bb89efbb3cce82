/**
 * Forming a group: the coordinator that admits members and issues the view, and the connections
 * between the members. The coordinator is never on the data path.
 */
@NullMarked
package io.gradwire.internal.membership;

import org.jspecify.annotations.NullMarked;
