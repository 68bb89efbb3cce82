package io.gradwire.transport.internal.netty;

import io.netty.bootstrap.AbstractBootstrap;
import io.netty.bootstrap.Bootstrap;
import io.netty.bootstrap.ServerBootstrap;
import io.netty.channel.ChannelOption;
import io.netty.channel.EventLoopGroup;
import io.netty.channel.IoHandlerFactory;
import io.netty.channel.epoll.EpollEventLoopGroup;
import io.netty.channel.epoll.EpollIoHandler;
import io.netty.channel.epoll.EpollServerSocketChannel;
import io.netty.channel.epoll.EpollSocketChannel;
import io.netty.channel.nio.NioEventLoopGroup;
import io.netty.channel.nio.NioIoHandler;
import io.netty.channel.socket.nio.NioServerSocketChannel;
import io.netty.channel.socket.nio.NioSocketChannel;
import io.netty.util.concurrent.DefaultThreadFactory;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.util.concurrent.ThreadFactory;
import org.jspecify.annotations.Nullable;

/**
 * Supplies the Netty channels and event loop of a {@link NettyTransport}: TCP sockets with Nagle's
 * algorithm turned off, or in-memory channels for tests.
 */
public sealed class ChannelProvider permits InMemoryChannelProvider {
  final boolean usesNativeCode;

  /** The BBR variant that {@link CongestionControlSwitch} restores for large transfers, or null. */
  final @Nullable String deferredBbr;

  private final boolean epoll;

  ChannelProvider(boolean usesNativeCode, boolean epoll) {
    this.usesNativeCode = usesNativeCode;
    this.epoll = epoll;
    deferredBbr = epoll ? CongestionControlSwitch.systemDefaultBbr() : null;
  }

  /**
   * Uses TCP, with epoll and BoringSSL where they load, and the JDK's implementations otherwise.
   */
  public static ChannelProvider tcp() {
    return new ChannelProvider(true, NettyFeatures.hasEpoll());
  }

  /** Uses TCP and TLS without native code, as on a platform for which Netty has none. */
  public static ChannelProvider portable() {
    return new ChannelProvider(false, false);
  }

  /**
   * Creates a network inside this JVM, for tests. Transports that share it reach each other by
   * port.
   */
  public static ChannelProvider memory() {
    return new InMemoryChannelProvider();
  }

  /** Starts a transport's event loop, with the API of the host's Netty version. */
  TransportEventLoop newLoop() {
    return NettyFeatures.hasIoHandlers()
        ? new CallerRunsEventLoop(ioHandlerFactory())
        : new TransportEventLoop.Dedicated(newLoopGroup(ioThreadFactory()).next());
  }

  static ThreadFactory ioThreadFactory() {
    return new DefaultThreadFactory("gradwire-io", true);
  }

  /** Used on Netty 4.2. */
  IoHandlerFactory ioHandlerFactory() {
    return epoll ? EpollIoHandler.newFactory() : NioIoHandler.newFactory();
  }

  /** Creates a group with one event loop. Used on Netty 4.1. */
  @SuppressWarnings("deprecation")
  EventLoopGroup newLoopGroup(ThreadFactory threads) {
    return epoll ? new EpollEventLoopGroup(1, threads) : new NioEventLoopGroup(1, threads);
  }

  Bootstrap clientBootstrap() {
    return withRenoIfBbr(new Bootstrap())
        .channel(epoll ? EpollSocketChannel.class : NioSocketChannel.class)
        .option(ChannelOption.TCP_NODELAY, true);
  }

  ServerBootstrap serverBootstrap() {
    return withRenoIfBbr(new ServerBootstrap())
        .channel(epoll ? EpollServerSocketChannel.class : NioServerSocketChannel.class)
        .childOption(ChannelOption.TCP_NODELAY, true);
  }

  private <B extends AbstractBootstrap<?, ?>> B withRenoIfBbr(B bootstrap) {
    if (deferredBbr != null) {
      CongestionControlSwitch.startWithReno(bootstrap);
    }
    return bootstrap;
  }

  SocketAddress toChannelAddress(InetSocketAddress address) {
    return address;
  }

  InetSocketAddress fromChannelAddress(SocketAddress address) {
    return (InetSocketAddress) address;
  }
}
