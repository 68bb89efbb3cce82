package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.pacing.SocketControl;
import io.netty.channel.Channel;
import io.netty.channel.ChannelException;
import io.netty.channel.epoll.EpollChannelOption;
import io.netty.channel.epoll.EpollSocketChannel;
import io.netty.channel.unix.IntegerUnixChannelOption;
import io.netty.channel.unix.RawUnixChannelOption;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Reads and limits one socket through Linux's {@code TCP_INFO}, {@code SO_MAX_PACING_RATE} and
 * {@code TCP_NOTSENT_LOWAT}, which need no privileges. Kernels before 4.6 report a round-trip time
 * of 0.
 *
 * @param paced whether the socket is already paced, as under BBR. On other sockets a rate limit
 *     would turn pacing on permanently and delay later small messages, so they report no statistics
 *     and get no limit.
 */
record LinuxSocketControl(Channel channel, boolean paced) implements SocketControl {
  private static final Logger LOG = LoggerFactory.getLogger(LinuxSocketControl.class);

  private static final int SOL_SOCKET = 1;
  private static final int SO_MAX_PACING_RATE = 47;
  private static final int UNLIMITED = -1;
  private static final IntegerUnixChannelOption MAX_RATE =
      new IntegerUnixChannelOption("SO_MAX_PACING_RATE", SOL_SOCKET, SO_MAX_PACING_RATE);

  /**
   * Ten packets per second. Linux treats 0 as no pacing, and waits out the whole gap after each
   * packet.
   */
  private static final int MIN_BYTES_PER_SECOND = 15_000;

  private static final int MIN_UNSENT_BYTES = 16 * 1024;

  private static final int IPPROTO_TCP = 6;
  private static final int TCP_INFO = 11;
  private static final int SND_MSS_AT = 16;
  private static final int SACKED_AT = 28;
  private static final int BYTES_ACKED_AT = 120;
  private static final int NOTSENT_BYTES_AT = 144;
  private static final int MIN_RTT_US_AT = 148;
  private static final RawUnixChannelOption INFO =
      new RawUnixChannelOption("TCP_INFO", IPPROTO_TCP, TCP_INFO, MIN_RTT_US_AT + Integer.BYTES);

  @Override
  public @Nullable Stats readStats() {
    return paced ? readTcpInfo() : null;
  }

  /** Returns the minimum recent round-trip time, or 0 if the kernel does not report it. */
  long roundTripNs() {
    Stats stats = readTcpInfo();
    return stats == null ? 0 : stats.roundTripNs();
  }

  /** Limits the unsent bytes in the kernel's send buffer to about this many. */
  void limitUnsent(int bytes) {
    long limit = Math.max(MIN_UNSENT_BYTES, bytes);
    try {
      if (channel instanceof EpollSocketChannel && channel.isActive()) {
        channel.config().setOption(EpollChannelOption.TCP_NOTSENT_LOWAT, limit);
      }
    } catch (ChannelException e) {
      LOG.debug("Cannot limit the queue of {}", channel, e);
    }
  }

  private @Nullable Stats readTcpInfo() {
    if (!(channel instanceof EpollSocketChannel) || !channel.isActive()) {
      return null;
    }
    try {
      ByteBuffer info = channel.config().getOption(INFO).clear().order(ByteOrder.nativeOrder());
      return new Stats(
          info.getLong(BYTES_ACKED_AT) + (long) info.getInt(SACKED_AT) * info.getInt(SND_MSS_AT),
          info.getInt(NOTSENT_BYTES_AT),
          1000L * info.getInt(MIN_RTT_US_AT));
    } catch (ChannelException e) {
      LOG.debug("Cannot ask how {} is doing", channel, e);
      return null;
    }
  }

  @Override
  public void limitRate(double rate) {
    double perSecond = Math.max(MIN_BYTES_PER_SECOND, rate * 1e9);
    try {
      if (channel.isActive()) {
        channel
            .config()
            .setOption(MAX_RATE, perSecond < Integer.MAX_VALUE ? (int) perSecond : UNLIMITED);
      }
    } catch (ChannelException e) {
      LOG.debug("Cannot limit the rate of {}", channel, e);
    }
  }
}
