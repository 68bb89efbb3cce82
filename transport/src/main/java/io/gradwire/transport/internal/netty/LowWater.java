package io.gradwire.transport.internal.netty;

import io.netty.channel.Channel;
import io.netty.channel.ChannelException;
import io.netty.channel.epoll.EpollSocketChannel;
import io.netty.channel.unix.IntegerUnixChannelOption;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Has Linux wake the transport's thread when much of a long frame has arrived, and not for each
 * packet. On a slow link that spares nine wake-ups in ten, and no frame is whole any later.
 */
final class LowWater {
  private static final Logger LOG = LoggerFactory.getLogger(LowWater.class);

  /** For less, the two system calls cost more than they save. */
  private static final int LEAST_BYTES = 8 * 1024;

  /** Well inside the smallest receive buffer, so that the mark never shapes TCP's window. */
  private static final int MOST_BYTES = 32 * 1024;

  private static final int SOL_SOCKET = 1;
  private static final int SO_RCVLOWAT = 18;
  private static final IntegerUnixChannelOption MARK =
      new IntegerUnixChannelOption("SO_RCVLOWAT", SOL_SOCKET, SO_RCVLOWAT);

  private final Channel channel;
  private int mark = 1;

  LowWater(Channel channel) {
    this.channel = channel;
  }

  /** Says that nothing can be done with fewer bytes than this. */
  void expect(int bytes) {
    int wanted = bytes < LEAST_BYTES ? 1 : Math.min(bytes, MOST_BYTES);
    if (wanted != mark && channel instanceof EpollSocketChannel && channel.isOpen()) {
      try {
        channel.config().setOption(MARK, wanted);
        mark = wanted;
      } catch (ChannelException e) {
        LOG.debug("Cannot set the low-water mark of {}", channel, e);
      }
    }
  }
}
