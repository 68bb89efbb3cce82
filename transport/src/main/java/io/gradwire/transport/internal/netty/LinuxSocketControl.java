package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.pacing.SocketControl;
import io.netty.channel.Channel;
import io.netty.channel.ChannelException;
import io.netty.channel.ChannelOption;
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
 * Reads and tunes one socket through Linux's socket options, none of which needs privileges. On
 * other channels it does nothing. Kernels before 4.6 report a round-trip time of 0.
 */
final class LinuxSocketControl implements SocketControl {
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

  private static final int SO_RCVLOWAT = 18;
  private static final IntegerUnixChannelOption LOW_WATERMARK =
      new IntegerUnixChannelOption("SO_RCVLOWAT", SOL_SOCKET, SO_RCVLOWAT);

  /** Below this size, a watermark's two system calls cost more than they save. */
  private static final int MIN_WATERMARK_BYTES = 8 * 1024;

  /** Well below the smallest receive buffer, so that the watermark never affects TCP's window. */
  private static final int MAX_WATERMARK_BYTES = 32 * 1024;

  /**
   * Whether the socket is already paced, as under BBR. On other sockets a rate limit would turn
   * pacing on permanently and delay later small messages, so they report no statistics and get no
   * limit.
   */
  final boolean paced;

  private final Channel channel;
  private int watermark = 1;

  LinuxSocketControl(Channel channel, boolean paced) {
    this.channel = channel;
    this.paced = paced;
  }

  /** Returns whether the option has been set. A socket works without any of them. */
  static <T> boolean trySet(Channel channel, ChannelOption<T> option, T value) {
    try {
      return channel instanceof EpollSocketChannel
          && channel.isOpen()
          && channel.config().setOption(option, value);
    } catch (ChannelException e) {
      LOG.debug("Cannot set {} on {}", option, channel, e);
      return false;
    }
  }

  /**
   * Has Linux wake the transport's thread when much of a long frame has arrived, and not for each
   * packet. On a slow link this saves nine wake-ups in ten, without delaying any frame.
   */
  void setExpectedBytes(int bytes) {
    int wanted = bytes < MIN_WATERMARK_BYTES ? 1 : Math.min(bytes, MAX_WATERMARK_BYTES);
    if (wanted != watermark
        && channel instanceof EpollSocketChannel
        && trySet(channel, LOW_WATERMARK, wanted)) {
      watermark = wanted;
    }
  }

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
    if (channel instanceof EpollSocketChannel) {
      trySet(
          channel, EpollChannelOption.TCP_NOTSENT_LOWAT, (long) Math.max(MIN_UNSENT_BYTES, bytes));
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
    trySet(channel, MAX_RATE, perSecond < Integer.MAX_VALUE ? (int) perSecond : UNLIMITED);
  }
}
