package io.gradwire.transport.internal.netty;

import io.netty.bootstrap.AbstractBootstrap;
import io.netty.bootstrap.Bootstrap;
import io.netty.bootstrap.ServerBootstrap;
import io.netty.channel.ChannelOption;
import io.netty.channel.EventLoopGroup;
import io.netty.channel.IoHandlerFactory;
import io.netty.channel.epoll.EpollEventLoopGroup;
import io.netty.channel.epoll.EpollIoHandler;
import io.netty.channel.epoll.EpollServerSocketChannel;
import io.netty.channel.epoll.EpollSocketChannel;
import io.netty.channel.nio.NioEventLoopGroup;
import io.netty.channel.nio.NioIoHandler;
import io.netty.channel.socket.nio.NioServerSocketChannel;
import io.netty.channel.socket.nio.NioSocketChannel;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.util.concurrent.ThreadFactory;
import org.jspecify.annotations.Nullable;

/** Provides TCP channels, with Nagle's algorithm turned off. */
final class TcpChannelProvider extends ChannelProvider {
  private final boolean nativeCode;
  private final boolean epoll;
  private final @Nullable String bbrName;

  TcpChannelProvider(boolean nativeCode) {
    this.nativeCode = nativeCode;
    epoll = nativeCode && NettyFeatures.hasEpoll();
    bbrName = epoll ? CongestionControlSwitch.systemDefaultBbr() : null;
  }

  @Override
  boolean usesNativeCode() {
    return nativeCode;
  }

  @Override
  IoHandlerFactory ioHandlerFactory() {
    return epoll ? EpollIoHandler.newFactory() : NioIoHandler.newFactory();
  }

  @Override
  @SuppressWarnings("deprecation")
  EventLoopGroup newLoopGroup(ThreadFactory threads) {
    return epoll ? new EpollEventLoopGroup(1, threads) : new NioEventLoopGroup(1, threads);
  }

  @Override
  Bootstrap clientBootstrap() {
    return withRenoIfBbr(new Bootstrap())
        .channel(epoll ? EpollSocketChannel.class : NioSocketChannel.class)
        .option(ChannelOption.TCP_NODELAY, true);
  }

  @Override
  ServerBootstrap serverBootstrap() {
    return withRenoIfBbr(new ServerBootstrap())
        .channel(epoll ? EpollServerSocketChannel.class : NioServerSocketChannel.class)
        .childOption(ChannelOption.TCP_NODELAY, true);
  }

  private <B extends AbstractBootstrap<?, ?>> B withRenoIfBbr(B bootstrap) {
    if (bbrName != null) {
      CongestionControlSwitch.startWithReno(bootstrap);
    }
    return bootstrap;
  }

  @Override
  @Nullable String deferredBbr() {
    return bbrName;
  }

  @Override
  SocketAddress toChannelAddress(InetSocketAddress address) {
    return address;
  }

  @Override
  InetSocketAddress fromChannelAddress(SocketAddress address) {
    return (InetSocketAddress) address;
  }
}
