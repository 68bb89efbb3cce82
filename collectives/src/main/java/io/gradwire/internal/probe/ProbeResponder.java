package io.gradwire.internal.probe;

import io.gradwire.internal.probe.ProbeMessage.DialFailed;
import io.gradwire.internal.probe.ProbeMessage.DialHello;
import io.gradwire.internal.probe.ProbeMessage.DialRequest;
import io.gradwire.internal.probe.ProbeMessage.EchoReply;
import io.gradwire.internal.probe.ProbeMessage.EchoRequest;
import io.gradwire.internal.probe.ProbeMessage.Greeting;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.StreamId;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Queue;
import java.util.function.LongSupplier;

/**
 * The job's side of the probes of {@code gradwire doctor}. It echoes bytes, and dials back once to
 * the address that a probe came from. The transport has checked the prober's secret or key.
 *
 * <p>A probe competes with training, so its bytes, its time and the number of probes are limited. A
 * probe that exceeds a limit is disconnected. One thread uses this class, and calls its listeners.
 */
public final class ProbeResponder {
  static final int MAX_PROBES = 4;
  static final long MAX_PROBE_NS = 60_000_000_000L;

  /** The most bytes of one probe, in both directions together. */
  static final long MAX_PROBE_BYTES = 48 << 20;

  static final int MAX_PROBE_MESSAGES = 1024;

  /** A dial that a firewall drops lasts for the peer timeout, and so outlasts its probe. */
  private static final int MAX_PENDING_DIALS = 64;

  /** Opens a connection, as a worker does to a peer. */
  public interface Dialler {
    void dial(HostPort address, ExpectedPeer peer, byte[] hello, Connection.Listener listener);
  }

  private final String job;
  private final Dialler dialler;
  private final LongSupplier clockNs;
  private final List<RunningProbe> probes = new ArrayList<>();
  private int pendingDials;

  public ProbeResponder(String job, Dialler dialler, LongSupplier clockNs) {
    this.job = job;
    this.dialler = dialler;
    this.clockNs = clockNs;
  }

  /** Whether a connection with this hello is a probe. A probe need not name the job. */
  public static boolean isProbe(byte[] hello) {
    return Arrays.equals(hello, new ProbeMessage.Start().encode());
  }

  /** Serves a connection whose hello {@linkplain #isProbe is a probe's}. */
  public Connection.Listener accepted(Connection connection) {
    tick();
    RunningProbe probe = new RunningProbe(connection);
    boolean busy = probes.size() >= MAX_PROBES || pendingDials >= MAX_PENDING_DIALS;
    new Greeting(job, probe.sourceHost, busy).sendOn(connection, StreamId.MAIN);
    if (busy) {
      connection.close();
    } else {
      probes.add(probe);
    }
    return probe;
  }

  /** Disconnects the probes whose time is up. Call it about once a second, or more often. */
  public void tick() {
    for (int i = probes.size() - 1; i >= 0; i--) {
      probes.get(i).endIfOverLimit();
    }
  }

  private final class RunningProbe implements Connection.Listener {
    private final Connection connection;
    private final String sourceHost;
    private final long startNs = clockNs.getAsLong();

    /** The sizes of the replies that wait for room in the connection. */
    private final Queue<Integer> unsentReplies = new ArrayDeque<>();

    private long bytes;
    private int messages;
    private boolean hasDialled;

    RunningProbe(Connection connection) {
      this.connection = connection;
      sourceHost =
          connection.relay().isEmpty()
              ? connection.remoteAddress().getAddress().getHostAddress()
              : "";
    }

    void endIfOverLimit() {
      if (bytes > MAX_PROBE_BYTES
          || messages > MAX_PROBE_MESSAGES
          || clockNs.getAsLong() - startNs > MAX_PROBE_NS) {
        end();
      }
    }

    private void end() {
      probes.remove(this);
      unsentReplies.clear();
      connection.abort();
    }

    @Override
    public void received(InboundMessage inbound) {
      try (inbound) {
        if (probes.contains(this)) {
          messages++;
          bytes += inbound.bytes().readableBytes();
          handle(ProbeMessage.decode(inbound.bytes()));
        }
      } catch (MalformedMessageException e) {
        end();
      }
    }

    private void handle(ProbeMessage message) {
      if (message instanceof EchoRequest request) {
        bytes += request.replyBytes();
        unsentReplies.add(request.replyBytes());
        endIfOverLimit();
        writable();
      } else if (message instanceof DialRequest request && !hasDialled && !sourceHost.isEmpty()) {
        hasDialled = true;
        pendingDials++;
        dialler.dial(
            new HostPort(sourceHost, request.port()),
            ExpectedPeer.worker(connection.key()),
            new DialHello(request.token()).encode(),
            new ReturnDial(connection));
      } else {
        end();
      }
    }

    @Override
    public void writable() {
      while (!unsentReplies.isEmpty() && connection.isWritable()) {
        new EchoReply(new byte[unsentReplies.remove()]).sendOn(connection, StreamId.MAIN);
      }
    }

    @Override
    public void closed(CloseReason closeReason, String reason) {
      probes.remove(this);
    }
  }

  /** The dial back to a prober, which has served its purpose once its handshake is complete. */
  private final class ReturnDial implements Connection.Listener {
    private final Connection probe;
    private boolean opened;

    ReturnDial(Connection probe) {
      this.probe = probe;
    }

    @Override
    public void opened(Connection connection) {
      opened = true;
      connection.abort();
    }

    @Override
    public void received(InboundMessage message) {
      message.close();
    }

    @Override
    public void closed(CloseReason closeReason, String reason) {
      pendingDials--;
      if (!opened) {
        new DialFailed().sendOn(probe, StreamId.MAIN);
      }
    }
  }
}
