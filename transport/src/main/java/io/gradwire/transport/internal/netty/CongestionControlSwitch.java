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
 * Runs a socket under Reno in place of BBR for as long as all its bursts fit TCP's initial window.
 *
 * <p>BBR paces at the highest rate that it has measured, and a connection that sends a few packets
 * per step never reveals the link's real rate. BBR then spreads an 8 KB frame over a fifth of the
 * round trip. Reno, which needs no privileges, sends such a burst at once. The first larger burst
 * switches back to BBR permanently, since BBR copes far better with loss and idle periods.
 */
final class CongestionControlSwitch {
  private static final Logger LOG = LoggerFactory.getLogger(CongestionControlSwitch.class);

  /** Ten packets (RFC 6928). */
  private static final int INITIAL_WINDOW_BYTES = 14_000;

  private static final int IPPROTO_TCP = 6;
  private static final int TCP_CONGESTION = 13;
  private static final int NAME_BYTES = 16;
  private static final RawUnixChannelOption CONGESTION =
      new RawUnixChannelOption("TCP_CONGESTION", IPPROTO_TCP, TCP_CONGESTION, NAME_BYTES);

  private static final Path SYSTEM_DEFAULT_FILE =
      Path.of("/proc/sys/net/ipv4/tcp_congestion_control");

  private final Channel channel;

  /**
   * The name of the BBR variant to use for large transfers, or null if the socket does not use BBR.
   */
  private final @Nullable String bbrName;

  private boolean usingBbr;

  private long burstBytes;

  /** If the socket's route sets its own congestion control, that algorithm is kept. */
  CongestionControlSwitch(Channel channel, @Nullable String deferredBbr) {
    this.channel = channel;
    String currentAlgorithm = currentAlgorithm(channel);
    usingBbr = currentAlgorithm.startsWith("bbr");
    bbrName = usingBbr ? currentAlgorithm : currentAlgorithm.equals("reno") ? deferredBbr : null;
  }

  private static String currentAlgorithm(Channel channel) {
    try {
      return channel instanceof EpollSocketChannel
          ? UTF_8.decode(channel.config().getOption(CONGESTION).clear()).toString().trim()
          : "";
    } catch (ChannelException e) {
      LOG.debug("Cannot ask for the congestion control of {}", channel, e);
      return "";
    }
  }

  boolean usesBbrForLargeTransfers() {
    return bbrName != null;
  }

  /** Returns the system's default congestion control if it is a BBR variant, and otherwise null. */
  static @Nullable String systemDefaultBbr() {
    try {
      String name = Files.readAllLines(SYSTEM_DEFAULT_FILE).stream().findFirst().orElse("");
      return name.startsWith("bbr") ? name : null;
    } catch (IOException e) {
      LOG.debug("Leaving the congestion control as it is", e);
      return null;
    }
  }

  /** Call it before connecting or listening: once BBR has run on a socket, pacing stays on. */
  static void startWithReno(AbstractBootstrap<?, ?> bootstrap) {
    bootstrap.option(CONGESTION, encodeName("reno"));
  }

  void beforeWrite(int bytes) {
    burstBytes += bytes;
    if (bbrName != null && !usingBbr && burstBytes > INITIAL_WINDOW_BYTES) {
      usingBbr = true;
      setAlgorithm(bbrName);
    }
  }

  /** Restarts BBR's rate search, which takes a few round trips; its normal probing takes dozens. */
  void restart() {
    if (bbrName != null && usingBbr) {
      setAlgorithm("reno");
      setAlgorithm(bbrName);
    }
  }

  private void setAlgorithm(String algorithm) {
    LinuxSocketControl.trySet(channel, CONGESTION, encodeName(algorithm));
  }

  void onFlush() {
    burstBytes = 0;
  }

  private static ByteBuffer encodeName(String algorithm) {
    return ByteBuffer.wrap(Arrays.copyOf(algorithm.getBytes(UTF_8), NAME_BYTES));
  }
}
