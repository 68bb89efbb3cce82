package io.gradwire.transport.internal;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.transport.internal.netty.Medium;
import io.gradwire.transport.internal.netty.NettyTransport;
import io.gradwire.transport.internal.trust.AllowList;
import io.gradwire.transport.internal.trust.Identity;
import io.gradwire.transport.internal.trust.Trust;
import io.netty.buffer.UnpooledByteBufAllocator;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

/** Owns a test's transports and proxies. Closing it checks that no buffer has leaked. */
final class Rig implements AutoCloseable {
  static final InetSocketAddress ANY_PORT =
      new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
  static final Trust SECRET = secret("the words that this job has in common");

  private final UnpooledByteBufAllocator allocator = new UnpooledByteBufAllocator(true);
  private final List<Transport> transports = new ArrayList<>();
  private final List<Tap> taps = new ArrayList<>();

  static Trust secret(String words) {
    return new Trust(Identity.ofSecret(words), null, false);
  }

  static Trust key(Identity identity, Path list, String... lines) throws IOException {
    return new Trust(identity, new AllowList(Files.write(list, List.of(lines))), false);
  }

  static TransportSettings settings(Trust trust, int connections, InetSocketAddress... relays) {
    return new TransportSettings(
        "job", Duration.ofSeconds(30), 1, null, Site.NONE, trust, List.of(relays), connections);
  }

  static void send(Transport from, Connection connection, byte[] message) {
    connection.send(from.allocate(message.length).writeBytes(message));
    connection.flush();
  }

  NettyTransport open(Trust trust) {
    return open(settings(trust, 0), Medium.tcp());
  }

  NettyTransport open(TransportSettings settings, Medium medium) {
    NettyTransport transport = new NettyTransport(settings, medium, allocator);
    transports.add(transport);
    return transport;
  }

  Tap tap(InetSocketAddress target) throws IOException {
    Tap tap = new Tap(target);
    taps.add(tap);
    return tap;
  }

  @Override
  public void close() throws IOException {
    transports.forEach(Transport::close);
    for (Tap tap : taps) {
      tap.close();
    }
    assertThat(allocator.metric().usedDirectMemory()).isZero();
  }
}
