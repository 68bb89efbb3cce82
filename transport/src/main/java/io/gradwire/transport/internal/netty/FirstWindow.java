package io.gradwire.transport.internal.netty;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.netty.bootstrap.AbstractBootstrap;
import io.netty.channel.Channel;
import io.netty.channel.ChannelException;
import io.netty.channel.epoll.EpollSocketChannel;
import io.netty.channel.unix.RawUnixChannelOption;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Keeps BBR's pacing off a connection for as long as all its bursts fit TCP's initial window.
 *
 * <p>BBR paces at the rate that it has seen, and a connection that sends a few packets a step never
 * shows it the link's. It then spreads an 8 KB frame over a fifth of the round trip. Reno, which
 * every user may choose, sends such a burst at once. The first larger burst brings BBR back for
 * good, since it copes far better with loss and with pauses.
 */
final class FirstWindow {
  private static final Logger LOG = LoggerFactory.getLogger(FirstWindow.class);

  /** Ten packets (RFC 6928). */
  private static final int BYTES = 14_000;

  private static final int IPPROTO_TCP = 6;
  private static final int TCP_CONGESTION = 13;
  private static final int NAME_BYTES = 16;
  private static final RawUnixChannelOption CONGESTION =
      new RawUnixChannelOption("TCP_CONGESTION", IPPROTO_TCP, TCP_CONGESTION, NAME_BYTES);

  private static final Path SYSTEM_CHOICE = Path.of("/proc/sys/net/ipv4/tcp_congestion_control");

  private final Channel channel;

  /** The system's choice, if that is BBR. */
  private final @Nullable String paced;

  private boolean outgrown;

  private long burstBytes;

  /** A route may name a congestion control of its own, which then stays. */
  FirstWindow(Channel channel, @Nullable String setAside) {
    this.channel = channel;
    String running = running(channel);
    outgrown = running.startsWith("bbr");
    paced = outgrown ? running : running.equals("reno") ? setAside : null;
  }

  private static String running(Channel channel) {
    try {
      return channel instanceof EpollSocketChannel
          ? UTF_8.decode(channel.config().getOption(CONGESTION).clear()).toString().trim()
          : "";
    } catch (ChannelException e) {
      LOG.debug("Cannot ask for the congestion control of {}", channel, e);
      return "";
    }
  }

  /** Whether large transfers on this socket run under BBR. */
  boolean endsInBbr() {
    return paced != null;
  }

  /** The system's congestion control if it is BBR, and otherwise null. */
  static @Nullable String pacedDefault() {
    try {
      String name = Files.readAllLines(SYSTEM_CHOICE).stream().findFirst().orElse("");
      return name.startsWith("bbr") ? name : null;
    } catch (IOException e) {
      LOG.debug("Leaving the congestion control as it is", e);
      return null;
    }
  }

  /** Must precede connecting or listening: once BBR has run on a socket, its pacing stays on. */
  static void startUnpaced(AbstractBootstrap<?, ?> bootstrap) {
    bootstrap.option(CONGESTION, name("reno"));
  }

  /** Call it before a write. */
  void writing(int bytes) {
    burstBytes += bytes;
    if (paced != null && !outgrown && burstBytes > BYTES) {
      outgrown = true;
      choose(paced);
    }
  }

  /** Has BBR search for the rate anew, which takes a few round trips where probing takes dozens. */
  void restart() {
    if (paced != null && outgrown) {
      choose("reno");
      choose(paced);
    }
  }

  private void choose(String algorithm) {
    try {
      channel.config().setOption(CONGESTION, name(algorithm));
    } catch (ChannelException e) {
      LOG.debug("Cannot change to {}", algorithm, e);
    }
  }

  void flushed() {
    burstBytes = 0;
  }

  private static ByteBuffer name(String algorithm) {
    return ByteBuffer.wrap(Arrays.copyOf(algorithm.getBytes(UTF_8), NAME_BYTES));
  }
}
