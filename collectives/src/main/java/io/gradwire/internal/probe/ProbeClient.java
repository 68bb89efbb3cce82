package io.gradwire.internal.probe;

import static java.util.Objects.requireNonNull;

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
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.UnitParser;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Measures the path from this machine to a job's {@link ProbeResponder}. One thread uses it, and
 * calls {@link #connect} first. The message of each {@link IOException} is a phrase that follows
 * the job's address.
 */
public final class ProbeClient implements AutoCloseable {
  private static final int PINGS = 7;
  private static final int FIRST_TRANSFER_BYTES = 16 << 10;
  private static final int LAST_TRANSFER_BYTES = 16 << 20;
  private static final int TRANSFER_GROWTH = 4;

  /** A transfer shows the rate once it takes this long, and several round trips. */
  private static final long LONG_TRANSFER_NS = 500_000_000;

  private static final int LONG_TRANSFER_ROUND_TRIPS = 4;

  /** The wait for the job's dial covers one repeat of a lost first packet, and a handshake. */
  private static final long DIAL_WAIT_NS = 3_000_000_000L;

  private static final int DIAL_ROUND_TRIPS = 6;

  private final Transport transport;
  private final Duration timeout;
  private final long token = new SecureRandom().nextLong();
  private final Semaphore events = new Semaphore(0);
  private final AtomicInteger awaitedReplies = new AtomicInteger();
  private volatile @Nullable Connection connection;
  private volatile @Nullable Greeting greeting;
  private volatile @Nullable String failure;
  private volatile boolean rejected;
  private volatile boolean dialArrived;
  private volatile boolean dialFailed;
  private long roundTripNs;

  /**
   * Creates a client that dials nothing yet.
   *
   * @param settings a worker's, of which the job's name and the relays are not used
   * @param timeout how long the job may send nothing
   */
  public ProbeClient(TransportSettings settings, Duration timeout) {
    this.timeout = timeout;
    // The transport's own deadlines are longer, so that every timeout gets the same message.
    transport =
        new NettyTransport(
            new TransportSettings(
                "",
                timeout.multipliedBy(2),
                1,
                settings.link(),
                settings.site(),
                settings.trust(),
                List.of(),
                settings.connections()),
            ChannelProvider.tcp());
  }

  /** Connects to a coordinator. */
  public void connect(HostPort coordinator) throws IOException, InterruptedException {
    transport.dial(
        coordinator.unresolved(),
        ExpectedPeer.COORDINATOR,
        new ProbeMessage.Start().encode(),
        new ReplyListener());
    await(() -> greeting != null);
  }

  /** Whether the job has refused this process, in which case the error has the remedy. */
  public boolean wasRejected() {
    return rejected;
  }

  /** The job's name. */
  public String job() {
    return requireNonNull(greeting).job();
  }

  /** The IP address from which the job sees this machine connect. */
  public String sourceHost() {
    return requireNonNull(greeting).sourceHost();
  }

  /** Returns the shortest of a few round trips. Call it before the other measurements. */
  public Duration measureRoundTrip() throws IOException, InterruptedException {
    if (requireNonNull(greeting).busy()) {
      throw new IOException("is serving too many other probes; try again in a few seconds");
    }
    roundTripNs = Long.MAX_VALUE;
    for (int i = 0; i < PINGS; i++) {
      roundTripNs = Math.min(roundTripNs, timeEchoes(1, 0, 0));
    }
    return Duration.ofNanos(roundTripNs);
  }

  /** Returns the bits a second that reach the job, if {@code upload}, or else come from it. */
  public double measureRate(boolean upload) throws IOException, InterruptedException {
    long longEnoughNs = Math.max(LONG_TRANSFER_NS, LONG_TRANSFER_ROUND_TRIPS * roundTripNs);
    for (int bytes = FIRST_TRANSFER_BYTES; ; bytes *= TRANSFER_GROWTH) {
      int size = Math.min(bytes, ProbeMessage.MAX_FILLER_BYTES);
      long totalNs = timeEchoes(bytes / size, upload ? size : 0, upload ? 0 : size);
      // The time includes one round trip in which no bytes arrive.
      long transferNs = Math.max(totalNs - roundTripNs, totalNs / 10);
      if (transferNs >= longEnoughNs || bytes >= LAST_TRANSFER_BYTES) {
        return bytes * 8e9 / (double) transferNs;
      }
    }
  }

  /** Uses all the streams, since a coordinator gives each only a small window. */
  private long timeEchoes(int count, int requestBytes, int replyBytes)
      throws IOException, InterruptedException {
    Connection open = requireNonNull(connection);
    EchoRequest request = new EchoRequest(new byte[requestBytes], replyBytes);
    awaitedReplies.set(count);
    long startNs = System.nanoTime();
    for (int i = 0; i < count; i++) {
      StreamId stream = StreamId.ALL.get(i % StreamId.ALL.size());
      await(() -> open.isWritable(stream));
      request.sendOn(open, stream);
    }
    await(() -> awaitedReplies.get() <= 0);
    return System.nanoTime() - startNs;
  }

  /**
   * Listens for the job's dial as a worker listens for its peers, and returns the port.
   *
   * @throws java.io.UncheckedIOException if the address cannot be bound
   * @throws IllegalArgumentException if that needs a secret or key, and there is none
   */
  public int listen(InetSocketAddress address) {
    return transport.listen(address, new DialAcceptor(requireNonNull(connection).key())).getPort();
  }

  /** Asks the job to dial a port at {@link #sourceHost}, and returns whether the dial arrives. */
  public boolean canBeDialledAt(int port) throws IOException, InterruptedException {
    new DialRequest(port, token).sendOn(requireNonNull(connection), StreamId.MAIN);
    long deadlineNs = System.nanoTime() + DIAL_WAIT_NS + DIAL_ROUND_TRIPS * roundTripNs;
    while (!dialArrived && !dialFailed && System.nanoTime() - deadlineNs < 0) {
      requireConnected();
      awaitEvent(deadlineNs - System.nanoTime());
    }
    return dialArrived;
  }

  /** Waits for a condition, for as long as the job keeps sending. */
  private void await(BooleanSupplier condition) throws IOException, InterruptedException {
    long deadlineNs = System.nanoTime() + timeout.toNanos();
    int replies = awaitedReplies.get();
    while (true) {
      // The last message comes before the failure, so read them in the other order.
      String earlierFailure = failure;
      if (condition.getAsBoolean()) {
        return;
      }
      if (earlierFailure != null) {
        throw new IOException(earlierFailure);
      }
      if (awaitedReplies.get() < replies && replies > 0) {
        replies = awaitedReplies.get();
        deadlineNs = System.nanoTime() + timeout.toNanos();
      }
      if (System.nanoTime() - deadlineNs >= 0) {
        throw new IOException("did not answer within " + UnitParser.format(timeout));
      }
      awaitEvent(deadlineNs - System.nanoTime());
    }
  }

  private void awaitEvent(long waitNs) throws InterruptedException {
    if (events.tryAcquire(waitNs, TimeUnit.NANOSECONDS)) {
      events.drainPermits();
    }
  }

  private void requireConnected() throws IOException {
    if (failure != null) {
      throw new IOException(failure);
    }
  }

  @Override
  public void close() {
    transport.close();
  }

  private final class ReplyListener implements Connection.Listener {
    @Override
    public void opened(Connection opened) {
      connection = opened;
    }

    @Override
    public void received(InboundMessage inbound) {
      try (inbound) {
        ProbeMessage message = ProbeMessage.decode(inbound.bytes());
        if (message instanceof EchoReply) {
          awaitedReplies.decrementAndGet();
        } else if (message instanceof Greeting first && greeting == null) {
          greeting = first;
        } else if (message instanceof DialFailed) {
          dialFailed = true;
        } else {
          throw new MalformedMessageException("sent something other than a probe's reply");
        }
      } catch (MalformedMessageException e) {
        failure = e.getMessage();
      }
      events.release();
    }

    @Override
    public void writable() {
      events.release();
    }

    @Override
    public void closed(CloseReason closeReason, String reason) {
      rejected = closeReason == CloseReason.INCOMPATIBLE || closeReason == CloseReason.DENIED;
      boolean ignored = connection != null && greeting == null;
      failure =
          ignored ? "closed the connection without a reply, as a worker's own port does" : reason;
      events.release();
    }
  }

  /** Admits only the key of the process that this client has dialled. */
  private final class DialAcceptor implements Transport.Acceptor, Connection.Listener {
    private final String jobKey;

    DialAcceptor(String jobKey) {
      this.jobKey = jobKey;
    }

    @Override
    public boolean isKnownKey(String key) {
      return key.equals(jobKey);
    }

    @Override
    public Connection.Listener accepted(Connection dialled, byte[] hello) {
      if (Arrays.equals(hello, new DialHello(token).encode())) {
        dialArrived = true;
        events.release();
      }
      dialled.close();
      return this;
    }

    @Override
    public void received(InboundMessage message) {
      message.close();
    }

    @Override
    public void closed(CloseReason closeReason, String reason) {}
  }
}
