package io.gradwire.transport.internal.netty;

import io.netty.bootstrap.Bootstrap;
import io.netty.bootstrap.ServerBootstrap;
import io.netty.channel.EventLoopGroup;
import io.netty.channel.IoHandlerFactory;
import io.netty.util.concurrent.DefaultThreadFactory;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.util.concurrent.ThreadFactory;
import org.jspecify.annotations.Nullable;

/**
 * Supplies the Netty channels and event loop of a {@link NettyTransport}: TCP sockets, or in-memory
 * channels for tests. The rest of the transport is the same for both.
 */
public abstract sealed class ChannelProvider permits TcpChannelProvider, LocalChannelProvider {
  /**
   * Uses TCP, with epoll and BoringSSL where they load, and the JDK's implementations otherwise.
   */
  public static ChannelProvider tcp() {
    return new TcpChannelProvider(true);
  }

  /** Uses TCP and TLS without native code, as on a platform for which Netty has none. */
  public static ChannelProvider portable() {
    return new TcpChannelProvider(false);
  }

  /**
   * Creates a network inside this JVM, for tests. Transports that share it reach each other by
   * port.
   */
  public static ChannelProvider memory() {
    return new LocalChannelProvider();
  }

  boolean usesNativeCode() {
    return true;
  }

  /** Starts a transport's event loop, with the API of the host's Netty version. */
  TransportLoop newLoop() {
    return NettyFeatures.hasIoHandlers()
        ? new CallerRunsEventLoop(ioHandlerFactory())
        : new TransportLoop.Dedicated(newLoopGroup(ioThreadFactory()).next());
  }

  static ThreadFactory ioThreadFactory() {
    return new DefaultThreadFactory("gradwire-io", true);
  }

  /** Used on Netty 4.2. */
  abstract IoHandlerFactory ioHandlerFactory();

  /** Creates a group with one event loop. Used on Netty 4.1. */
  abstract EventLoopGroup newLoopGroup(ThreadFactory threads);

  abstract Bootstrap clientBootstrap();

  abstract ServerBootstrap serverBootstrap();

  /**
   * Returns the BBR variant that {@link CongestionControlSwitch} restores for large transfers, or
   * null.
   */
  @Nullable String deferredBbr() {
    return null;
  }

  abstract SocketAddress toChannelAddress(InetSocketAddress address);

  abstract InetSocketAddress fromChannelAddress(SocketAddress address);
}
