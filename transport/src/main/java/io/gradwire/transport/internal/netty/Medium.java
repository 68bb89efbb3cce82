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

/** What carries a transport's bytes. Everything above it is the same on every medium. */
public abstract sealed class Medium permits TcpMedium, MemoryMedium {
  /** Real sockets: epoll and BoringSSL where they load, and the JDK's own elsewhere. */
  public static Medium tcp() {
    return new TcpMedium(true);
  }

  /** Real sockets and TLS with no native code, as on a system for which Netty has none. */
  public static Medium portable() {
    return new TcpMedium(false);
  }

  /**
   * A new network inside this JVM, for tests. Transports that share it reach each other by port.
   */
  public static Medium memory() {
    return new MemoryMedium();
  }

  boolean usesNativeCode() {
    return true;
  }

  /** Starts a transport's event loop, in the way that the host's Netty has. */
  TransportLoop newLoop() {
    return HostNetty.hasIoHandlers()
        ? new SharedLoop(ioHandlers())
        : new TransportLoop.Dedicated(loopGroup(ioThreads()).next());
  }

  static ThreadFactory ioThreads() {
    return new DefaultThreadFactory("gradwire-io", true);
  }

  /** For Netty 4.2. */
  abstract IoHandlerFactory ioHandlers();

  /** A group of one loop, for Netty 4.1. */
  abstract EventLoopGroup loopGroup(ThreadFactory threads);

  abstract Bootstrap client();

  abstract ServerBootstrap server();

  /** The congestion control that {@link FirstWindow} is to bring back, if any. */
  @Nullable String pacingSetAside() {
    return null;
  }

  abstract SocketAddress toChannelAddress(InetSocketAddress address);

  abstract InetSocketAddress fromChannelAddress(SocketAddress address);
}
