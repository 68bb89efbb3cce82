package io.gradwire.transport.internal.netty;

import io.netty.bootstrap.Bootstrap;
import io.netty.bootstrap.ServerBootstrap;
import io.netty.channel.IoHandlerFactory;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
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

  abstract IoHandlerFactory ioHandlers();

  abstract Bootstrap client();

  abstract ServerBootstrap server();

  /** The congestion control that {@link FirstWindow} is to bring back, if any. */
  @Nullable String pacingSetAside() {
    return null;
  }

  abstract SocketAddress toChannelAddress(InetSocketAddress address);

  abstract InetSocketAddress fromChannelAddress(SocketAddress address);
}
