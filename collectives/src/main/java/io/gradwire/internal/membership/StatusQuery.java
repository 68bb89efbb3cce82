package io.gradwire.internal.membership;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
import io.gradwire.transport.internal.Quantities;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.netty.Medium;
import io.gradwire.transport.internal.netty.NettyTransport;
import io.gradwire.transport.internal.trust.Party;
import io.gradwire.transport.internal.trust.Trust;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** Fetches the status of an embedded or separate coordinator, for tools outside the job. It needs the job's secret or a worker's key, but not the job's name. */
public final class StatusQuery implements Connection.Listener {
  private static final String CHECK_THE_ADDRESS =
      "give the job's GRADWIRE_COORDINATOR, or its MASTER_ADDR:MASTER_PORT, while it runs";

  private final CompletableFuture<Control.Status> answer = new CompletableFuture<>();

  private boolean opened;

  private StatusQuery() {}

  /**
   * Connects, and waits for the status.
   * @throws UncheckedIOException if no coordinator has replied by the timeout
   */
  public static Control.Status ask(Endpoint coordinator, Trust trust, Duration timeout)
      throws InterruptedException {
    StatusQuery query = new StatusQuery();
    // The transport's own deadlines are longer, so that every timeout gets the same message.
    TransportSettings onlooker =
        new TransportSettings("", timeout.multipliedBy(2), 1, null).withTrust(trust);
    try (Transport transport = new NettyTransport(onlooker, Medium.tcp())) {
      transport.dial(
          coordinator.unresolved(), Party.COORDINATOR, new Control.Query().encode(), query);
      return query.answer.get(timeout.toNanos(), TimeUnit.NANOSECONDS);
    } catch (TimeoutException e) {
      throw failure(coordinator, "did not answer within " + Quantities.format(timeout), e);
    } catch (ExecutionException e) {
      throw failure(coordinator, Addresses.reason(requireNonNull(e.getCause())), e);
    }
  }

  private static UncheckedIOException failure(Endpoint where, String reason, Exception cause) {
    return new UncheckedIOException(
        String.format(
            Locale.ROOT,
            "cannot get a status: %s %s%s",
            where,
            reason,
            reason.contains("; ") ? "" : "; " + CHECK_THE_ADDRESS),
        new IOException(cause));
  }

  @Override
  public void opened(Connection connection) {
    opened = true;
  }

  @Override
  public void received(Parcel parcel) {
    try (parcel) {
      if (!(Control.decode(parcel.bytes()) instanceof Control.Status status)) {
        throw new MalformedException("sent something other than a status");
      }
      answer.complete(status);
    } catch (MalformedException e) {
      answer.completeExceptionally(e);
    }
  }

  @Override
  public void closed(Ending ending, String reason) {
    answer.completeExceptionally(
        new IOException(opened ? "closed the connection without sending one, as a worker's own port does" : reason));
  }
}
