package io.gradwire.transport.internal.netty;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.netty.channel.Channel;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.EventLoopGroup;
import io.netty.channel.MultiThreadIoEventLoopGroup;
import io.netty.channel.unix.RawUnixChannelOption;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;

class CongestionControlSwitchTest {
  private static String algorithm(Channel channel) {
    return UTF_8
        .decode(channel.config().getOption(new RawUnixChannelOption("algorithm", 6, 13, 16)))
        .toString()
        .trim();
  }

  @Test
  void smallBurstsGoUnpacedAndTheFirstLargeOneBringsBbrBack() throws Exception {
    ChannelProvider tcp = ChannelProvider.tcp();
    assumeTrue(tcp.deferredBbr != null, "this system's congestion control is not BBR");
    EventLoopGroup group = new MultiThreadIoEventLoopGroup(1, tcp.ioHandlerFactory());
    try (ServerSocket server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      Channel channel =
          tcp.clientBootstrap()
              .group(group)
              .handler(new ChannelInboundHandlerAdapter())
              .connect(server.getLocalSocketAddress())
              .sync()
              .channel();
      CongestionControlSwitch window = new CongestionControlSwitch(channel, tcp.deferredBbr);

      window.beforeWrite(9000);
      window.onFlush();
      window.beforeWrite(9000);
      assertThat(algorithm(channel)).isEqualTo("reno");

      window.beforeWrite(9000);
      assertThat(algorithm(channel)).startsWith("bbr");
    } finally {
      group.shutdownGracefully(0, 5, TimeUnit.SECONDS).sync();
    }
  }
}
