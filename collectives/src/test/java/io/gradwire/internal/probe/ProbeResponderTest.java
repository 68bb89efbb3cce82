package io.gradwire.internal.probe;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.internal.probe.ProbeMessage.DialRequest;
import io.gradwire.internal.probe.ProbeMessage.EchoRequest;
import io.gradwire.internal.probe.ProbeMessage.Greeting;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.StreamId;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** The limits of the job's side, on connections that exist only in memory. */
class ProbeResponderTest {
  private final List<String> dials = new ArrayList<>();
  private long nowNs;
  private final ProbeResponder responder =
      new ProbeResponder(
          "job", (to, peer, hello, listener) -> dials.add(to + " " + peer.key()), () -> nowNs);

  private final class Prober implements Connection {
    final String relay;
    final Connection.Listener job;
    Greeting greeting;
    long receivedBytes;
    boolean writable = true;
    boolean ended;

    Prober() {
      this("");
    }

    Prober(String relay) {
      this.relay = relay;
      job = responder.accepted(this);
    }

    void ask(ProbeMessage message) {
      job.received(
          new InboundMessage(StreamId.MAIN, Unpooled.wrappedBuffer(message.encode()), () -> {}));
    }

    @Override
    public boolean isWritable(StreamId stream) {
      return writable;
    }

    @Override
    public void send(StreamId stream, ByteBuf message) {
      if (greeting == null) {
        greeting = (Greeting) ProbeMessage.decode(message);
      }
      receivedBytes += message.readableBytes();
    }

    @Override
    public void flush() {}

    @Override
    public void close() {
      ended = true;
    }

    @Override
    public void abort() {
      ended = true;
    }

    @Override
    public InetSocketAddress remoteAddress() {
      return new InetSocketAddress("127.0.0.7", 4000);
    }

    @Override
    public String key() {
      return "its-key";
    }

    @Override
    public String relay() {
      return relay;
    }
  }

  @Test
  void theJobDialsOnceAndOnlyTheProbesSourceAndKey() {
    Prober prober = new Prober();
    prober.ask(new DialRequest(29_501, 1));
    prober.ask(new DialRequest(29_502, 1));
    new Prober("a relay").ask(new DialRequest(29_503, 1));
    new Prober().ask(new DialRequest(0, 1));

    assertThat(dials).containsExactly("127.0.0.7:29501 its-key");
    assertThat(prober.ended).isTrue();
  }

  @Test
  void aProbeEndsAtItsLimitOfBytes() {
    Prober prober = new Prober();
    for (int i = 0; i < ProbeResponder.MAX_PROBE_MESSAGES; i++) {
      prober.ask(new EchoRequest(new byte[0], ProbeMessage.MAX_FILLER_BYTES));
    }

    assertThat(prober.ended).isTrue();
    assertThat(prober.receivedBytes).isBetween(47L << 20, ProbeResponder.MAX_PROBE_BYTES);
  }

  @Test
  void repliesWaitForRoomAndTheirNumberIsLimited() {
    Prober prober = new Prober();
    prober.writable = false;
    prober.ask(new EchoRequest(new byte[0], 1000));
    assertThat(prober.receivedBytes).isZero();
    prober.writable = true;
    prober.job.writable();
    assertThat(prober.receivedBytes).isGreaterThan(1000);

    for (int i = 0; i < ProbeResponder.MAX_PROBE_MESSAGES; i++) {
      assertThat(prober.ended).isFalse();
      prober.ask(new EchoRequest(new byte[0], 0));
    }
    assertThat(prober.ended).isTrue();
  }

  @Test
  void onlyAFewProbesRunAtOnceAndEachForALimitedTime() {
    List<Prober> running = Stream.generate(Prober::new).limit(ProbeResponder.MAX_PROBES).toList();
    Prober late = new Prober();
    late.ask(new EchoRequest(new byte[0], 1000));
    assertThat(late.greeting.busy()).isTrue();
    assertThat(late.ended).isTrue();
    assertThat(late.receivedBytes).isZero();

    running.get(0).job.closed(CloseReason.GOODBYE, "closed");
    assertThat(new Prober().greeting.busy()).isFalse();

    assertThat(running).noneMatch(prober -> prober.ended);
    nowNs += ProbeResponder.MAX_PROBE_NS + 1;
    responder.tick();
    assertThat(running.subList(1, running.size())).allMatch(prober -> prober.ended);
  }
}
