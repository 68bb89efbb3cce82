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

class FirstWindowTest {
  private static String algorithm(Channel channel) {
    return UTF_8
        .decode(channel.config().getOption(new RawUnixChannelOption("algorithm", 6, 13, 16)))
        .toString()
        .trim();
  }

  @Test
  void smallBurstsGoUnpacedAndTheFirstLargeOneBringsBbrBack() throws Exception {
    Medium tcp = Medium.tcp();
    assumeTrue(tcp.pacingSetAside() != null, "this system's congestion control is not BBR");
    EventLoopGroup group = new MultiThreadIoEventLoopGroup(1, tcp.ioHandlers());
    try (ServerSocket server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      Channel channel =
          tcp.client()
              .group(group)
              .handler(new ChannelInboundHandlerAdapter())
              .connect(server.getLocalSocketAddress())
              .sync()
              .channel();
      FirstWindow window = new FirstWindow(channel, tcp.pacingSetAside());

      window.writing(9000);
      window.flushed();
      window.writing(9000);
      assertThat(algorithm(channel)).isEqualTo("reno");

      window.writing(9000);
      assertThat(algorithm(channel)).startsWith("bbr");
    } finally {
      group.shutdownGracefully(0, 5, TimeUnit.SECONDS).sync();
    }
  }
}
