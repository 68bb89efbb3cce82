package io.gradwire.internal.probe;

import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.RecordCodec;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.StreamId;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import java.util.List;

/** The messages between a {@link ProbeClient} and a {@link ProbeResponder}. */
@SuppressWarnings("ArrayRecordComponent") // Never compared or changed.
sealed interface ProbeMessage {
  /** The first type byte, which is above those of the coordinator's messages. */
  int FIRST_TYPE = 224;

  /** The most filler bytes in a request or a reply. */
  int MAX_FILLER_BYTES = 128 << 10;

  RecordCodec<ProbeMessage> CODEC =
      new RecordCodec<>(
          FIRST_TYPE,
          List.of(
              Start.class,
              Greeting.class,
              EchoRequest.class,
              EchoReply.class,
              DialRequest.class,
              DialHello.class,
              DialFailed.class));

  /** The hello of a probe. */
  record Start() implements ProbeMessage {}

  /**
   * The job's first message.
   *
   * @param sourceHost the IP address that the probe came from, or empty if a relay has hidden it
   * @param busy whether the job has too many probes, and so closes this one
   */
  record Greeting(String job, String sourceHost, boolean busy) implements ProbeMessage {}

  /** Carries bytes to the job, and asks for an {@link EchoReply} with so many. */
  record EchoRequest(byte[] filler, int replyBytes) implements ProbeMessage, RecordCodec.Validated {
    @Override
    public void validate() {
      if (replyBytes < 0 || replyBytes > MAX_FILLER_BYTES) {
        throw new MalformedMessageException("asked for a reply of an impossible size");
      }
    }
  }

  record EchoReply(byte[] filler) implements ProbeMessage {}

  /**
   * Asks the job to dial a port. It names no host, since only the probe's source may be dialled.
   */
  record DialRequest(int port, long token) implements ProbeMessage, RecordCodec.Validated {
    @Override
    public void validate() {
      if (port < 1 || port > HostPort.MAX_PORT) {
        throw new MalformedMessageException("asked to be dialled at an impossible port");
      }
    }
  }

  /** The hello of that dial. The token shows the client that it is the job's. */
  record DialHello(long token) implements ProbeMessage {}

  /** The dial has failed. It gives no reason, which would describe whatever holds that port. */
  record DialFailed() implements ProbeMessage {}

  default byte[] encode() {
    return CODEC.encode(this);
  }

  default void sendOn(Connection connection, StreamId stream) {
    connection.send(stream, Unpooled.wrappedBuffer(encode()));
    connection.flush();
  }

  static ProbeMessage decode(ByteBuf bytes) {
    return CODEC.decode(new WireReader(bytes));
  }
}
