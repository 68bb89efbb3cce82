package io.gradwire.transport.internal.netty;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.TransportSettings;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;

/**
 * Simulates a firewall with a port whose backlog is full, since Linux ignores connections to it.
 */
@EnabledOnOs(OS.LINUX)
class MultiAddressDialerTest {
  private final List<AutoCloseable> sockets = new ArrayList<>();

  /** No socket times out during a test. */
  private final NettyTransport transport =
      new NettyTransport(
          new TransportSettings("job", Duration.ofHours(1), 1, null), ChannelProvider.tcp());

  @AfterEach
  void close() throws Exception {
    transport.close();
    for (AutoCloseable socket : sockets) {
      socket.close();
    }
  }

  private InetSocketAddress listening() throws IOException {
    ServerSocket server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
    sockets.add(server);
    return (InetSocketAddress) server.getLocalSocketAddress();
  }

  private InetSocketAddress silent() throws IOException {
    InetSocketAddress address = listening();
    while (true) {
      Socket filler = new Socket();
      sockets.add(filler);
      try {
        filler.connect(address, 200);
      } catch (SocketTimeoutException full) {
        return address;
      }
    }
  }

  private InetSocketAddress refusing() throws IOException {
    Socket holder = new Socket();
    sockets.add(holder);
    holder.bind(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0));
    return (InetSocketAddress) holder.getLocalSocketAddress();
  }

  /** Returns the address that was reached, or the reason for the failure. */
  private Object race(InetSocketAddress... addresses) throws Exception {
    CompletableFuture<Object> outcome = new CompletableFuture<>();
    MultiAddressDialer race =
        new MultiAddressDialer(
            transport.context,
            List.of(addresses),
            meteredSocket -> outcome.complete(meteredSocket.remote),
            (closeReason, reason) -> outcome.complete(closeReason));
    transport.context.execute(race::start);
    return outcome.get(30, TimeUnit.SECONDS);
  }

  @Test
  void silentAndRefusingAddressesDoNotHideOneThatAnswers() throws Exception {
    InetSocketAddress open = listening();
    assertThat(race(silent(), refusing(), open)).isEqualTo(open);
  }

  @Test
  void aRefusalIsReportedWithoutWaitingOutASilentAddress() throws Exception {
    assertThat(race(refusing(), silent())).isEqualTo(CloseReason.REFUSED);
  }
}
