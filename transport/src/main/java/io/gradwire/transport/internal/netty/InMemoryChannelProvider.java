package io.gradwire.transport.internal.netty;

import io.netty.bootstrap.Bootstrap;
import io.netty.bootstrap.ServerBootstrap;
import io.netty.channel.DefaultEventLoopGroup;
import io.netty.channel.EventLoopGroup;
import io.netty.channel.IoHandlerFactory;
import io.netty.channel.local.LocalAddress;
import io.netty.channel.local.LocalChannel;
import io.netty.channel.local.LocalIoHandler;
import io.netty.channel.local.LocalServerChannel;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.util.UUID;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * Provides in-memory channels within one JVM, for tests. Only the port of an address matters; the
 * host is ignored.
 */
final class InMemoryChannelProvider extends ChannelProvider {
  private final String prefix = "gradwire-" + UUID.randomUUID() + "-";
  private final AtomicInteger nextFreePort = new AtomicInteger(40_000);

  InMemoryChannelProvider() {
    super(true, false);
  }

  @Override
  IoHandlerFactory ioHandlerFactory() {
    return LocalIoHandler.newFactory();
  }

  @Override
  @SuppressWarnings("deprecation")
  EventLoopGroup newLoopGroup(ThreadFactory threads) {
    return new DefaultEventLoopGroup(1, threads);
  }

  @Override
  Bootstrap clientBootstrap() {
    return new Bootstrap().channel(LocalChannel.class);
  }

  @Override
  ServerBootstrap serverBootstrap() {
    return new ServerBootstrap().channel(LocalServerChannel.class);
  }

  @Override
  SocketAddress toChannelAddress(InetSocketAddress address) {
    return new LocalAddress(
        prefix + (address.getPort() == 0 ? nextFreePort.getAndIncrement() : address.getPort()));
  }

  @Override
  InetSocketAddress fromChannelAddress(SocketAddress address) {
    String id = ((LocalAddress) address).id();
    int port = id.startsWith(prefix) ? Integer.parseInt(id.substring(prefix.length())) : 0;
    return new InetSocketAddress(InetAddress.getLoopbackAddress(), port);
  }
}
