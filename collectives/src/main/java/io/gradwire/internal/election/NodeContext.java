package io.gradwire.internal.election;

import io.gradwire.internal.membership.CoordinatorDirectory;
import io.gradwire.internal.wire.ProtocolEnvironment;

/** What the parts of a {@link CoordinatorNode} share. */
record NodeContext(
    ProtocolEnvironment environment,
    CoordinatorDirectory directory,
    ElectionTiming timing,
    OutgoingNodeLinks links,
    IncomingNodeLinks peers,
    ViewJournal.Observer observer) {
  long nowNs() {
    return environment.nowNs();
  }

  long ownNode() {
    return directory.ownNode();
  }
}
