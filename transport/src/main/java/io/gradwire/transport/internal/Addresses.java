package io.gradwire.transport.internal;

import java.net.InetSocketAddress;

/** Formats socket addresses and exceptions for error and log messages. */
public final class Addresses {
  private Addresses() {}

  public static String format(InetSocketAddress address) {
    String host = address.getHostString();
    return (host.contains(":") ? "[" + host + "]" : host) + ":" + address.getPort();
  }

  /**
   * Returns the exception's message without Netty's system call prefix, or its class name if it has
   * no message.
   */
  public static String reason(Throwable failure) {
    String message = failure.getMessage();
    return message == null
        ? failure.getClass().getSimpleName()
        : message.replaceFirst("^\\w+\\(\\.\\.\\) failed[^:]*: ", "");
  }
}
