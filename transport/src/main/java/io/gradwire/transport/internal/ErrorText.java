package io.gradwire.transport.internal;

import java.net.InetSocketAddress;

/** Formats socket addresses, exceptions and peers' text for error and log messages. */
public final class ErrorText {
  private ErrorText() {}

  public static String address(InetSocketAddress address) {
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

  /** Replaces the control characters in a peer's text, which could send commands to a terminal. */
  public static String printable(String text) {
    return text.replaceAll("\\p{Cc}", "?");
  }
}
