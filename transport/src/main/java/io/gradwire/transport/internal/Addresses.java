package io.gradwire.transport.internal;

import java.net.InetSocketAddress;

/** Addresses and failures as they appear in messages. */
public final class Addresses {
  private Addresses() {}

  public static String format(InetSocketAddress address) {
    String host = address.getHostString();
    return (host.contains(":") ? "[" + host + "]" : host) + ":" + address.getPort();
  }

  /** What went wrong, without the names of classes where there are better words. */
  public static String reason(Throwable failure) {
    String message = failure.getMessage();
    return message == null
        ? failure.getClass().getSimpleName()
        : message.replaceFirst("^\\w+\\(\\.\\.\\) failed[^:]*: ", "");
  }
}
