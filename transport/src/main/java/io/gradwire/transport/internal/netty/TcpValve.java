package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.pacing.Valve;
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
 * Linux's {@code TCP_INFO}, {@code SO_MAX_PACING_RATE} and {@code TCP_NOTSENT_LOWAT}, which every
 * user may use. A kernel before 4.6 leaves the round trip at 0.
 *
 * @param paced whether the socket is paced anyway, as under BBR. On any other, a limit would turn
 *     pacing on for good and so delay later small messages; it gives no readings, and gets no
 *     limit.
 */
record TcpValve(Channel channel, boolean paced) implements Valve {
  private static final Logger LOG = LoggerFactory.getLogger(TcpValve.class);

  private static final int SOL_SOCKET = 1;
  private static final int SO_MAX_PACING_RATE = 47;
  private static final int UNLIMITED = -1;
  private static final IntegerUnixChannelOption MAX_RATE =
      new IntegerUnixChannelOption("SO_MAX_PACING_RATE", SOL_SOCKET, SO_MAX_PACING_RATE);

  /**
   * Ten packets a second. Linux takes 0 for no pacing, and sleeps out the gap after each packet.
   */
  private static final int LEAST_BYTES_A_SECOND = 15_000;

  private static final int LEAST_UNSENT_BYTES = 16 * 1024;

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
  public @Nullable Reading read() {
    return paced ? look() : null;
  }

  /** The shortest of late, or 0 if the system does not tell. */
  long roundTripNs() {
    Reading reading = look();
    return reading == null ? 0 : reading.roundTripNs();
  }

  /** Keeps the system from taking much more than this beyond what it has sent. */
  void limitUnsent(int bytes) {
    long limit = Math.max(LEAST_UNSENT_BYTES, bytes);
    try {
      if (channel instanceof EpollSocketChannel && channel.isActive()) {
        channel.config().setOption(EpollChannelOption.TCP_NOTSENT_LOWAT, limit);
      }
    } catch (ChannelException e) {
      LOG.debug("Cannot limit the queue of {}", channel, e);
    }
  }

  private @Nullable Reading look() {
    if (!(channel instanceof EpollSocketChannel) || !channel.isActive()) {
      return null;
    }
    try {
      ByteBuffer info = channel.config().getOption(INFO).clear().order(ByteOrder.nativeOrder());
      return new Reading(
          info.getLong(BYTES_ACKED_AT) + (long) info.getInt(SACKED_AT) * info.getInt(SND_MSS_AT),
          info.getInt(NOTSENT_BYTES_AT),
          1000L * info.getInt(MIN_RTT_US_AT));
    } catch (ChannelException e) {
      LOG.debug("Cannot ask how {} is doing", channel, e);
      return null;
    }
  }

  @Override
  public void limit(double rate) {
    double perSecond = Math.max(LEAST_BYTES_A_SECOND, rate * 1e9);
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
