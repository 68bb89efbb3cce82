package io.gradwire.internal.protocol;

import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.ProtocolEnvironment;

/** The parts of a worker's {@link GroupProtocol} that outlast its incarnations. */
record ProtocolContext(
    ProtocolConfig config,
    ProtocolEnvironment environment,
    TransferableState state,
    FrameSpool spool,
    ExpectedJoiners expectedJoiners,
    LeadingMemberTracker leaderTracker,
    DonorSelector donorSelector) {

  ProtocolContext(ProtocolConfig config, ProtocolEnvironment environment, TransferableState state) {
    this(
        config,
        environment,
        state,
        new FrameSpool(),
        new ExpectedJoiners(config, environment),
        new LeadingMemberTracker(),
        new DonorSelector());
  }
}
