package io.gradwire.internal.protocol;

import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.ProtocolEnvironment;

/** The parts of a worker's {@link MemberStateMachine} that outlast its incarnations. */
record ProtocolContext(
    ProtocolConfig config,
    ProtocolEnvironment environment,
    TransferableState state,
    FrameSpool spool,
    ExpectedJoiners expectedJoiners,
    GroupLeaderTracker leaderTracker,
    DonorSelector donorSelector) {

  ProtocolContext(ProtocolConfig config, ProtocolEnvironment environment, TransferableState state) {
    this(
        config,
        environment,
        state,
        new FrameSpool(),
        new ExpectedJoiners(config, environment),
        new GroupLeaderTracker(),
        new DonorSelector());
  }
}
