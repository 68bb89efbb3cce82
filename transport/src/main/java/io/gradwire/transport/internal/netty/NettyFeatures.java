package io.gradwire.transport.internal.netty;

import io.netty.channel.MultithreadEventLoopGroup;
import io.netty.channel.epoll.Epoll;
import io.netty.channel.epoll.EpollEventLoopGroup;
import io.netty.channel.nio.NioEventLoopGroup;
import io.netty.handler.ssl.OpenSsl;
import io.netty.handler.ssl.SslProvider;
import java.util.function.BooleanSupplier;
import org.slf4j.LoggerFactory;

/**
 * Detects what the Netty on the class path supports. The host application decides whether that is
 * Netty 4.1 or 4.2.
 *
 * <p>Both may be present, as when Spark's jars precede a job's. Finding a 4.2 class therefore
 * proves nothing, so these checks inspect classes that exist in both versions.
 */
@SuppressWarnings("deprecation") // The event loop groups of 4.1.
final class NettyFeatures {
  private NettyFeatures() {}

  /** Returns whether event loops are built from I/O handlers, as in Netty 4.2 and later. */
  static boolean hasIoHandlers() {
    return usesIoHandlers(NioEventLoopGroup.class);
  }

  private static boolean usesIoHandlers(Class<?> group) {
    return group.getSuperclass() != MultithreadEventLoopGroup.class;
  }

  /**
   * Also checks the epoll jar's version, which may differ from Netty's if the host does not use
   * epoll itself.
   */
  static boolean hasEpoll() {
    return isLinkable(
        "epoll",
        () -> usesIoHandlers(EpollEventLoopGroup.class) == hasIoHandlers() && Epoll.isAvailable());
  }

  static boolean hasNativeTls() {
    return isLinkable(
        "native TLS",
        () -> OpenSsl.isAvailable() && SslProvider.isTlsv13Supported(SslProvider.OPENSSL));
  }

  private static boolean isLinkable(String feature, BooleanSupplier available) {
    try {
      return available.getAsBoolean();
    } catch (LinkageError e) {
      LoggerFactory.getLogger(NettyFeatures.class)
          .debug("Netty's jars for {} are missing, or of another version", feature, e);
      return false;
    }
  }
}
