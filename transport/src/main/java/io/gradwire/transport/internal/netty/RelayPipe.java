package io.gradwire.transport.internal.netty;

import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import io.netty.channel.Channel;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.WriteBufferWaterMark;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/**
 * Joins two sockets at a relay and copies the encrypted bytes between them. It stops reading from
 * one side while the other is full or has not connected yet.
 */
@SuppressWarnings("FutureReturnValueIgnored") // A channel reports its failures to its handlers.
final class RelayPipe {
  private static final WriteBufferWaterMark QUEUE_LIMITS =
      new WriteBufferWaterMark(1 << 17, 1 << 18);

  /** The caller's end, and the callee's. */
  final List<End> ends;

  private int idleSeconds;
  private boolean closed;

  RelayPipe(String callerKey, String calleeKey) {
    ends = List.of(new End(0, callerKey), new End(1, calleeKey));
  }

  boolean isConnected() {
    return ends.stream().allMatch(end -> end.channel != null);
  }

  boolean isClosed() {
    return closed;
  }

  /** Counts one second, and returns for how many seconds no byte has been forwarded. */
  int tickIdleSeconds() {
    return ++idleSeconds;
  }

  void close() {
    closed = true;
    for (End end : ends) {
      end.earlyBytes.forEach(ByteBuf::release);
      end.earlyBytes.clear();
      if (end.channel != null) {
        end.channel.close();
      }
    }
  }

  /** One of the two sockets. */
  final class End extends ChannelInboundHandlerAdapter {
    final String key;
    private final int side;

    /** Bytes received before the other side connected. */
    private final Queue<ByteBuf> earlyBytes = new ArrayDeque<>();

    private @Nullable Channel channel;

    private End(int side, String key) {
      this.side = side;
      this.key = key;
    }

    boolean isPipeClosed() {
      return closed;
    }

    private End other() {
      return ends.get(1 - side);
    }

    void attach(MeteredSocket attachedSocket) {
      channel = attachedSocket.channel;
      channel.config().setWriteBufferWaterMark(QUEUE_LIMITS);
      attachedSocket.socketControl.limitUnsent(QUEUE_LIMITS.high());
    }

    void start() {

      while (channel != null && !other().earlyBytes.isEmpty()) {
        channel.writeAndFlush(other().earlyBytes.remove());
      }
      ends.forEach(End::updateAutoRead);
    }

    private void updateAutoRead() {
      Channel otherChannel = other().channel;
      if (channel != null) {
        channel.config().setAutoRead(otherChannel != null && otherChannel.isWritable());
      }
    }

    @Override
    public void channelRead(ChannelHandlerContext context, Object message) {
      Channel otherChannel = other().channel;
      if (closed) {
        ((ByteBuf) message).release();
      } else if (otherChannel == null) {
        earlyBytes.add((ByteBuf) message);
      } else {
        idleSeconds = 0;
        otherChannel.write(message);
      }
    }

    @Override
    public void channelReadComplete(ChannelHandlerContext context) {
      Channel otherChannel = other().channel;
      if (otherChannel != null) {
        otherChannel.flush();
      }
    }

    @Override
    public void channelWritabilityChanged(ChannelHandlerContext context) {
      other().updateAutoRead();
    }

    @Override
    public void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
      context.close();
    }

    /** Flushes this side's remaining bytes to the other side before closing both. */
    @Override
    public void channelInactive(ChannelHandlerContext context) {
      Channel otherChannel = other().channel;
      if (otherChannel == null) {
        close();
      } else {
        otherChannel.writeAndFlush(Unpooled.EMPTY_BUFFER).addListener(written -> close());
      }
    }
  }
}
