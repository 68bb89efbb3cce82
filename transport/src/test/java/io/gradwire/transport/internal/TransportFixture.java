package io.gradwire.transport.internal;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import io.gradwire.transport.internal.trust.AllowList;
import io.gradwire.transport.internal.trust.KeyIdentity;
import io.gradwire.transport.internal.trust.TrustConfig;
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
final class TransportFixture implements AutoCloseable {
  static final InetSocketAddress ANY_PORT =
      new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
  static final TrustConfig SECRET = secret("the words that this job has in common");

  private final UnpooledByteBufAllocator allocator = new UnpooledByteBufAllocator(true);
  private final List<Transport> transports = new ArrayList<>();
  private final List<RecordingProxy> proxies = new ArrayList<>();

  static TrustConfig secret(String words) {
    return new TrustConfig(KeyIdentity.ofSecret(words), null, false);
  }

  static TrustConfig key(KeyIdentity identity, Path list, String... lines) throws IOException {
    return new TrustConfig(identity, new AllowList(Files.write(list, List.of(lines))), false);
  }

  static TransportSettings settings(
      TrustConfig trust, int connections, InetSocketAddress... relays) {
    return new TransportSettings(
        "job", Duration.ofSeconds(30), 1, null, Site.NONE, trust, List.of(relays), connections);
  }

  static void send(Transport from, Connection connection, byte[] message) {
    connection.send(from.allocate(message.length).writeBytes(message));
    connection.flush();
  }

  NettyTransport open(TrustConfig trust) {
    return open(settings(trust, 0), ChannelProvider.tcp());
  }

  NettyTransport open(TransportSettings settings, ChannelProvider channelProvider) {
    NettyTransport transport = new NettyTransport(settings, channelProvider, allocator);
    transports.add(transport);
    return transport;
  }

  RecordingProxy proxy(InetSocketAddress target) throws IOException {
    RecordingProxy proxy = new RecordingProxy(target);
    proxies.add(proxy);
    return proxy;
  }

  @Override
  public void close() throws IOException {
    transports.forEach(Transport::close);
    for (RecordingProxy proxy : proxies) {
      proxy.close();
    }
    assertThat(allocator.metric().usedDirectMemory()).isZero();
  }
}
