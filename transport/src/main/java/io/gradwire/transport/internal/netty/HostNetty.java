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
 * What the Netty on the class path can do. The host program decides whether that is 4.1 or 4.2.
 *
 * <p>Both may be there, as when Spark's jars precede a job's. So the presence of a class of 4.2
 * proves nothing, and these checks look at classes that both versions have.
 */
@SuppressWarnings("deprecation") // The event loop groups of 4.1.
final class HostNetty {
  private HostNetty() {}

  /** Whether event loops are made from I/O handlers, as they are since 4.2. */
  static boolean hasIoHandlers() {
    return usesIoHandlers(NioEventLoopGroup.class);
  }

  private static boolean usesIoHandlers(Class<?> group) {
    return group.getSuperclass() != MultithreadEventLoopGroup.class;
  }

  /** A host that uses no epoll itself may leave that one jar at another version than the rest. */
  static boolean hasEpoll() {
    return links(
        "epoll",
        () -> usesIoHandlers(EpollEventLoopGroup.class) == hasIoHandlers() && Epoll.isAvailable());
  }

  static boolean hasNativeTls() {
    return links(
        "native TLS",
        () -> OpenSsl.isAvailable() && SslProvider.isTlsv13Supported(SslProvider.OPENSSL));
  }

  private static boolean links(String feature, BooleanSupplier available) {
    try {
      return available.getAsBoolean();
    } catch (LinkageError e) {
      LoggerFactory.getLogger(HostNetty.class)
          .debug("Netty's jars for {} are missing, or of another version", feature, e);
      return false;
    }
  }
}
