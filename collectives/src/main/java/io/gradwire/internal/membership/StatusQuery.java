package io.gradwire.internal.membership;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.CoordinatorMessage.Redirect;
import io.gradwire.internal.membership.CoordinatorMessage.Status;
import io.gradwire.internal.membership.CoordinatorMessage.StatusRequest;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.UnitParser;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.TrustConfig;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/**
 * Fetches the status of an embedded or separate coordinator, for tools outside the job. It needs
 * the job's secret or a worker's key, but not the job's name.
 */
public final class StatusQuery implements Connection.Listener {
  private static final String CHECK_THE_ADDRESS =
      "give the job's GRADWIRE_COORDINATOR, or its MASTER_ADDR:MASTER_PORT, while it runs";

  private final CompletableFuture<CoordinatorMessage> reply = new CompletableFuture<>();

  private boolean opened;

  /** Whether the peer has rejected this process, in which case its reason has the remedy. */
  private volatile boolean rejected;

  private StatusQuery() {}

  /**
   * Asks these addresses in turn, and follows a node that is not the coordinator to the one that
   * is.
   *
   * @param timeout for each address
   * @throws UncheckedIOException if no coordinator has replied
   */
  public static Status fetch(List<HostPort> addresses, TrustConfig trust, Duration timeout)
      throws InterruptedException {
    for (int i = 0; ; i++) {
      try {
        return fetch(addresses.get(i), trust, timeout);
      } catch (UncheckedIOException e) {
        if (i == addresses.size() - 1) {
          throw e;
        }
      }
    }
  }

  /** Like {@link #fetch(List, TrustConfig, Duration)}, for one address. */
  public static Status fetch(HostPort address, TrustConfig trust, Duration timeout)
      throws InterruptedException {
    CoordinatorMessage answer = ask(address, trust, timeout);
    if (answer instanceof Redirect redirect
        && redirect.reason().isEmpty()
        && redirect.latest().exists()) {
      CoordinatorDirectory directory = CoordinatorDirectory.withoutNode(List.of(address));
      directory.learnHome(redirect.latest(), address);
      answer = ask(directory.dialable(redirect.latest().voters().get(0).address()), trust, timeout);
    }
    if (answer instanceof Redirect redirect) {
      throw new UncheckedIOException(
          "cannot get a status: "
              + (redirect.reason().isEmpty()
                  ? "the coordinator has just moved; ask again"
                  : redirect.reason()),
          new IOException(redirect.reason()));
    }
    return (Status) answer;
  }

  private static CoordinatorMessage ask(HostPort coordinator, TrustConfig trust, Duration timeout)
      throws InterruptedException {
    StatusQuery query = new StatusQuery();
    // The transport's own deadlines are longer, so that every timeout gets the same message.
    TransportSettings settings =
        new TransportSettings("", timeout.multipliedBy(2), 1, null).withTrust(trust);
    try (Transport transport = new NettyTransport(settings, ChannelProvider.tcp())) {
      transport.dial(
          coordinator.unresolved(), ExpectedPeer.COORDINATOR, new StatusRequest().encode(), query);
      return query.reply.get(timeout.toNanos(), TimeUnit.NANOSECONDS);
    } catch (TimeoutException e) {
      throw query.failure(coordinator, "did not answer within " + UnitParser.format(timeout), e);
    } catch (ExecutionException e) {
      throw query.failure(coordinator, ErrorText.reason(requireNonNull(e.getCause())), e);
    }
  }

  private UncheckedIOException failure(HostPort coordinator, String reason, Exception cause) {
    return new UncheckedIOException(
        String.format(
            Locale.ROOT,
            "cannot get a status: %s %s%s",
            coordinator,
            reason,
            rejected ? "" : "; " + CHECK_THE_ADDRESS),
        new IOException(cause));
  }

  @Override
  public void opened(Connection connection) {
    opened = true;
  }

  @Override
  public void received(InboundMessage message) {
    try (message) {
      CoordinatorMessage answer = CoordinatorMessage.decode(message.bytes());
      if (!(answer instanceof Status || answer instanceof Redirect)) {
        throw new MalformedMessageException("sent something other than a status");
      }
      reply.complete(answer);
    } catch (MalformedMessageException e) {
      reply.completeExceptionally(e);
    }
  }

  @Override
  public void closed(CloseReason closeReason, String reason) {
    rejected = closeReason == CloseReason.INCOMPATIBLE || closeReason == CloseReason.DENIED;
    reply.completeExceptionally(
        new IOException(
            opened
                ? "closed the connection without sending one, as a worker's own port does"
                : reason));
  }
}
