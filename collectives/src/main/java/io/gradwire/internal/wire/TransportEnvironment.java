package io.gradwire.internal.wire;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.telemetry.TrainingProgress;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.runner.PauseAwareClock;
import io.gradwire.transport.internal.runner.ProtocolEventQueue;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.TrustConfig;
import io.netty.buffer.ByteBuf;
import java.security.SecureRandom;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The {@link ProtocolEnvironment} of a real process, which workers and servers extend. It dials
 * through a transport, and passes the connections' events to the protocol through a queue.
 */
public abstract class TransportEnvironment implements ProtocolEnvironment {
  /** Null in a group of one, which never dials or sends. */
  protected final @Nullable Transport transport;

  protected final ProtocolEventQueue eventQueue;
  private final PauseAwareClock clock;
  private volatile Supplier<TrainingProgress> training = () -> TrainingProgress.NONE;
  private final SecureRandom random = new SecureRandom();

  /** A gap of many ticks between two readings of the clock counts as a pause of this process. */
  protected TransportEnvironment(
      @Nullable Transport transport, ProtocolEventQueue eventQueue, long tickNs) {
    this.transport = transport;
    this.eventQueue = eventQueue;
    clock = new PauseAwareClock(10 * tickNs);
  }

  /** Resolves the host name on each dial, since a restarted peer may have a new address. */
  @Override
  public void dial(
      HostPort address, ExpectedPeer expectedPeer, byte[] hello, Connection.Listener listener) {
    requireNonNull(transport)
        .dial(address.unresolved(), expectedPeer, hello, wrapListener(listener));
  }

  @Override
  public boolean hasRelays() {
    return transport != null && !transport.settings().relays().isEmpty();
  }

  @Override
  public void dialThroughRelay(String key, long peer, byte[] hello, Connection.Listener listener) {
    requireNonNull(transport).dialThroughRelay(key, peer, hello, wrapListener(listener));
  }

  /** Returns the listener that the transport calls in place of the protocol's. */
  protected Connection.Listener wrapListener(Connection.Listener listener) {
    return eventQueue.queueingListener(listener);
  }

  @Override
  public TrustConfig trust() {
    return requireNonNull(transport).settings().trust();
  }

  @Override
  public ByteBuf allocate(int bytes) {
    return requireNonNull(transport).allocate(bytes);
  }

  @Override
  public long nowNs() {
    return clock.nowNs();
  }

  @Override
  public long newIncarnation() {
    return random.nextLong();
  }

  public void setTrainingSource(Supplier<TrainingProgress> source) {
    training = source;
  }

  @Override
  public TrainingProgress trainingProgress() {
    return training.get();
  }

  @Override
  public long bytesSent() {
    return transport == null ? 0 : transport.bytesSent();
  }

  @Override
  public long bytesReceived() {
    return transport == null ? 0 : transport.bytesReceived();
  }
}
