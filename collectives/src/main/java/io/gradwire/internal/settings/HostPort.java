package io.gradwire.internal.settings;

import io.gradwire.transport.internal.ErrorText;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * A host and port from a setting or a peer, not yet resolved. An empty host or a port of 0 means
 * "not given".
 */
public record HostPort(String host, int port) {
  public static final int MAX_PORT = 65_535;

  /** The longest possible text: a host in brackets, and a port. */
  public static final int MAX_CHARS = 263;

  private static final String HOST = "[\\w.%:-]{0,255}";
  private static final Pattern HOST_AND_PORT =
      Pattern.compile("(?:\\[(.*)]|([^:]*))(?::(\\d{1,5}))?");

  /** Parses {@code host}, {@code host:port}, {@code :port}, {@code ::1} or {@code [::1]:port}. */
  public static HostPort parse(String settingName, String text) {
    Matcher match = HOST_AND_PORT.matcher(text);
    HostPort hostPort = new HostPort(text.indexOf(':') == text.lastIndexOf(':') ? "?" : text, 0);
    if (match.matches()) {
      String host = match.group(1) != null ? match.group(1) : match.group(2);
      hostPort = new HostPort(host, match.group(3) == null ? 0 : Integer.parseInt(match.group(3)));
    }
    if (!hostPort.isWellFormed()) {
      throw new IllegalArgumentException(
          settingName + " is \"" + text + "\"; write a host, host:port or [IPv6]:port");
    }
    return hostPort;
  }

  /**
   * Parses 1 to {@code maxCount} distinct {@code host:port} addresses, separated by commas or
   * spaces.
   */
  static List<HostPort> parseList(String settingName, String text, String noun, int maxCount) {
    List<HostPort> addresses =
        Pattern.compile("[,\\s]+")
            .splitAsStream(text)
            .filter(word -> !word.isEmpty())
            .map(word -> parseComplete(settingName, word))
            .toList();
    if (addresses.isEmpty()
        || addresses.size() > maxCount
        || Set.copyOf(addresses).size() < addresses.size()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s is \"%.300s\"; list 1 to %d different %s as host:port,host:port",
              settingName,
              text,
              maxCount,
              noun));
    }
    return addresses;
  }

  /** Parses an address that must have both a host and a port. */
  public static HostPort parseComplete(String settingName, String text) {
    HostPort hostPort = parse(settingName, text);
    if (hostPort.host.isEmpty() || hostPort.port == 0) {
      throw new IllegalArgumentException(
          settingName + " is \"" + text + "\"; write host:port or [IPv6]:port");
    }
    return hostPort;
  }

  public boolean isWellFormed() {
    return host.matches(HOST) && port >= 0 && port <= MAX_PORT;
  }

  /** Fills in the host or port if it is not given. */
  public HostPort withDefaults(String defaultHost, int defaultPort) {
    return new HostPort(host.isEmpty() ? defaultHost : host, port == 0 ? defaultPort : port);
  }

  /**
   * Whether the host is written as a loopback address. A name that merely resolves to one here does
   * not count.
   */
  public boolean isLoopback() {
    return host.matches("(?i)localhost|127(\\.\\d+){3}|::1|0:0:0:0:0:0:0:1");
  }

  public boolean isWildcard() {
    return host.isEmpty() || host.equals("0.0.0.0") || host.equals("::");
  }

  /** Resolves the host for listening. An empty host means every interface. */
  public InetSocketAddress resolve() throws UnknownHostException {
    return host.isEmpty()
        ? new InetSocketAddress(port)
        : new InetSocketAddress(InetAddress.getByName(host), port);
  }

  /**
   * Returns the address for dialling. The transport resolves the host, and tries each of its
   * addresses.
   */
  public InetSocketAddress unresolved() {
    return InetSocketAddress.createUnresolved(host, port);
  }

  @Override
  public String toString() {
    return ErrorText.address(unresolved());
  }
}
