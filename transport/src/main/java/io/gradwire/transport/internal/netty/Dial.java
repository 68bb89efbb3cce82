package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.relay.Way;
import io.gradwire.transport.internal.trust.Party;
import io.gradwire.transport.internal.trust.Role;
import io.netty.buffer.ByteBuf;
import java.io.IOException;

/** The handshake callback for the first socket of a dialled connection: it sends the HELLO frame, checks the reply and creates the connection. */
record Dial(NettyTransport transport, Way way, Party party, Hello own, Connection.Listener listener)
    implements Outgoing.Purpose {
  @Override
  public ByteBuf greeting() {
    return own.write(transport.allocate(Hello.MAX_BYTES));
  }

  /** The job names must match, unless the peer is a relay or either name is empty (a status client, or a listener for any job). */
  @Override
  public void answered(Opening opening, FrameType type, ByteBuf body) throws IOException {
    Hello theirs = Hello.read(body);
    if (!theirs.job().equals(own.job())
        && !own.job().isEmpty()
        && !theirs.job().isEmpty()
        && party.role() != Role.RELAY) {
      throw new IncompatiblePeerException(theirs.otherJob(own.job()));
    }
    String key = opening.wire.peer().key();
    ChannelConnection connection =
        new ChannelConnection(
            transport,
            opening.wire,
            own,
            theirs,
            way,
            () ->
                party.role() == Role.WORKER
                    || transport.settings().trust().allows(key, party.role()));
    opening.handOver(
        connection,
        () ->
            connection.start(
                () -> {
                  listener.opened(connection);
                  return listener;
                }));
  }

  @Override
  public void failed(Ending ending, String reason) {
    listener.closed(ending, reason);
  }
}
