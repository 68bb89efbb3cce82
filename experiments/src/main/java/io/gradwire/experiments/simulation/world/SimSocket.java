package io.gradwire.experiments.simulation.world;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.PerStream;
import io.gradwire.transport.internal.StreamId;
import io.netty.buffer.ByteBuf;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Comparator;
import java.util.List;
import java.util.PriorityQueue;
import java.util.Queue;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * One end of a simulated connection. It follows the transport's contract: the messages of a stream
 * arrive in order while streams overtake each other, a window limits each stream's unconsumed
 * messages, silence for half the peer timeout reports a stall, and silence for the whole timeout
 * ends the connection. A blocked path delays messages and loses none, as with TCP.
 */
public final class SimSocket implements Connection {
  private static final InetSocketAddress DUMMY_ADDRESS =
      new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
  private static final long RETRANSMIT_NS = 100 * SimScheduler.MS;
  private static final int DATA_MESSAGE_TYPE = 2;
  private static final int MAX_SLOWDOWN = 4;
  private static final String CONNECTION_LOST = "lost its connection";

  /** An event in flight to the other end, with the actions for its delivery and for its loss. */
  private record Segment(long arrivalNs, long serial, Runnable onDelivery, Runnable onLoss) {}

  /** The sending side of one stream. */
  private static final class StreamState {
    int unconsumed;
    long lastArrivalNs;
  }

  private final SimProcess process;
  private final SimNetwork network;
  private final int remoteMachine;
  private final String relay;
  private final Queue<Segment> inFlight =
      new PriorityQueue<>(
          Comparator.comparingLong(Segment::arrivalNs).thenComparingLong(Segment::serial));
  private final PerStream<StreamState> streams = new PerStream<>(stream -> new StreamState());
  private @Nullable SimSocket remote;
  private @Nullable Listener listener;
  private boolean handshakeDone;
  private boolean closing;
  private boolean ended;
  private boolean dropsMessages;
  private boolean stalled;
  private long silentNs;
  private long segmentCount;
  private boolean retransmitting;
  private boolean isControl;

  private SimSocket(SimProcess process, int remoteMachine, String relay) {
    this.relay = relay;
    this.process = process;
    this.remoteMachine = remoteMachine;
    network = process.network;
    process.sockets.add(this);
  }

  static void dial(
      SimProcess process, HostPort address, String relay, byte[] hello, Listener listener) {
    SimSocket local = new SimSocket(process, Integer.parseInt(address.host().substring(1)), relay);
    local.listener = listener;
    local.transmit(local.arrivalOfEvent(), () -> local.connect(address, hello), () -> {});
  }

  private void connect(HostPort address, byte[] hello) {
    SimNetwork.Port port = network.portAt(address);
    if (port == null) {
      if (network.isPathOpen(remoteMachine, process.machine)) {
        process.schedule(
            network.randomLatencyNs(), () -> end(CloseReason.REFUSED, "cannot be reached"));
      }
    } else if (port.process().isAlive()) {
      SimSocket accepted = new SimSocket(port.process(), process.machine, relay);
      accepted.remote = this;
      remote = accepted;
      port.process()
          .run(
              () -> {
                if (!accepted.ended) {
                  accepted.handshakeDone = true;
                  accepted.sendEvent(SimSocket::completeHandshake);
                  accepted.listener = port.acceptor().accepted(accepted, hello);
                }
              });
    }
  }

  private void completeHandshake() {
    handshakeDone = true;
    silentNs = 0;
    requireNonNull(listener).opened(this);
  }

  /** Draws the arrival time of a message. Any stream but the main one is often far slower. */
  private long arrivalOfMessage(StreamId stream) {
    int slowdown = stream == StreamId.MAIN ? 1 : 1 + network.random.nextInt(MAX_SLOWDOWN);
    long arrivalNs = network.scheduler.nowNs() + slowdown * network.randomLatencyNs();
    StreamState state = streams.get(stream);
    state.lastArrivalNs = Math.max(state.lastArrivalNs, arrivalNs);
    return state.lastArrivalNs;
  }

  /** Draws the arrival time of a handshake or a close, which is in order with every stream. */
  private long arrivalOfEvent() {
    long arrivalNs = arrivalOfMessage(StreamId.MAIN);
    for (StreamState state : streams.all()) {
      arrivalNs = Math.max(arrivalNs, state.lastArrivalNs);
    }
    for (StreamState state : streams.all()) {
      state.lastArrivalNs = arrivalNs;
    }
    return arrivalNs;
  }

  private void sendEvent(Consumer<SimSocket> onDelivery) {
    sendToRemote(arrivalOfEvent(), onDelivery, () -> {});
  }

  private void sendToRemote(long arrivalNs, Consumer<SimSocket> onDelivery, Runnable onLoss) {
    transmit(
        arrivalNs,
        () -> {
          SimSocket other = remote;
          if (other == null) {
            onLoss.run();
          } else {
            other.process.run(
                () -> {
                  if (other.ended) {
                    onLoss.run();
                  } else {
                    onDelivery.accept(other);
                  }
                });
          }
        },
        onLoss);
  }

  private void transmit(long arrivalNs, Runnable onDelivery, Runnable onLoss) {
    inFlight.add(new Segment(arrivalNs, segmentCount++, onDelivery, onLoss));
    network.scheduler.schedule(arrivalNs - network.scheduler.nowNs(), () -> deliver(1));
  }

  private void deliver(int count) {
    if (retransmitting) {
      return;
    }
    for (int i = 0; i < count && !inFlight.isEmpty(); i++) {
      if (dropsMessages) {
        inFlight.remove().onLoss.run();
      } else if (network.isPathOpen(process.machine, remoteMachine)) {
        inFlight.remove().onDelivery.run();
      } else {
        retransmitting = true;
        network.scheduler.schedule(
            RETRANSMIT_NS,
            () -> {
              retransmitting = false;
              deliver(inFlight.size());
            });
        return;
      }
    }
  }

  private void dropInFlight() {
    while (!inFlight.isEmpty()) {
      inFlight.remove().onLoss.run();
    }
  }

  boolean hasEnded() {
    return ended;
  }

  boolean isOpen() {
    return handshakeDone && !ended;
  }

  public int remoteMachine() {
    return remoteMachine;
  }

  void tick(long tickNs) {
    boolean heartbeatArrives =
        handshakeDone
            && remote != null
            && !remote.ended
            && !remote.dropsMessages
            && remote.process.isRunning()
            && network.isPathOpen(remoteMachine, process.machine);
    silentNs = heartbeatArrives ? 0 : silentNs + tickNs;
    if (silentNs > SimNetwork.PEER_TIMEOUT_NS) {
      end(CloseReason.SILENT, "sent nothing");
    } else if (isOpen() && stalled != (silentNs > SimNetwork.PEER_TIMEOUT_NS / 2)) {
      stalled = !stalled;
      requireNonNull(listener).stalled(stalled);
    }
  }

  private void end(CloseReason closeReason, String reason) {
    if (!ended) {
      ended = true;
      sendEvent(other -> other.end(CloseReason.BROKEN, CONNECTION_LOST));
      if (listener != null && process.isAlive()) {
        listener.closed(closeReason, reason);
      }
    }
  }

  /**
   * Called when the process has exited. Messages that the kernel had accepted may still arrive,
   * unless the machine has vanished too.
   */
  void exit() {
    if (!ended && !closing && (process.hasVanished() || network.random.nextInt(4) == 0)) {
      dropInFlight();
    }
    dropsMessages |= process.hasVanished();
    end(CloseReason.DROPPED, CONNECTION_LOST);
  }

  /** Resets the connection, and drops the messages in flight. */
  void reset() {
    for (SimSocket side : List.of(this, requireNonNull(remote))) {
      side.dropsMessages = true;
      side.process.schedule(
          network.randomLatencyNs(), () -> side.end(CloseReason.BROKEN, CONNECTION_LOST));
    }
  }

  /** Silently drops everything that this end sends from now on. */
  void blackHole() {
    dropsMessages = true;
  }

  /**
   * A control connection is always writable, because the coordinator sends no bulk data and treats
   * a full window as a dead worker.
   */
  @Override
  public boolean isWritable(StreamId stream) {
    return streams.get(stream).unconsumed < network.window || isControl;
  }

  @Override
  public void send(StreamId stream, ByteBuf message) {
    int kind = message.getUnsignedByte(message.readerIndex());
    process.beforeSend(kind == DATA_MESSAGE_TYPE);
    if (ended || closing) {
      message.release();
      return;
    }
    isControl = kind >= CoordinatorMessage.FIRST_TYPE;
    // Copy the message, because the sender may modify it for another connection.
    ByteBuf bytes = process.allocate(message.readableBytes()).writeBytes(message);
    message.release();
    StreamState state = streams.get(stream);
    state.unconsumed++;
    InboundMessage inbound = new InboundMessage(stream, bytes, () -> onConsumed(state));
    sendToRemote(
        arrivalOfMessage(stream),
        other -> {
          other.process.onMessage(bytes);
          requireNonNull(other.listener).received(inbound);
        },
        bytes::release);
  }

  private void onConsumed(StreamState state) {
    if (state.unconsumed >= network.window) {
      process.schedule(network.randomLatencyNs(), () -> state.unconsumed--);
    } else {
      state.unconsumed--;
    }
  }

  @Override
  public void flush() {}

  @Override
  public void close() {
    if (!ended && !closing) {
      closing = true;
      sendEvent(other -> other.end(CloseReason.GOODBYE, "closed its connection"));
    }
  }

  @Override
  public void abort() {
    process.schedule(0, () -> end(CloseReason.BROKEN, CONNECTION_LOST));
  }

  @Override
  public String relay() {
    return relay;
  }

  @Override
  public InetSocketAddress remoteAddress() {
    return DUMMY_ADDRESS;
  }
}
