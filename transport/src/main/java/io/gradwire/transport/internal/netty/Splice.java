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

/** Joins two sockets at a relay and copies the encrypted bytes between them. It stops reading from one side while the other is full or has not connected yet. */
@SuppressWarnings("FutureReturnValueIgnored") // A channel reports its failures to its handlers.
final class Splice {
  private static final WriteBufferWaterMark QUEUE = new WriteBufferWaterMark(1 << 17, 1 << 18);

  /** The caller's end, and the callee's. */
  final List<End> ends;

  private int silentSeconds;
  private boolean over;

  Splice(String callerKey, String calleeKey) {
    ends = List.of(new End(0, callerKey), new End(1, calleeKey));
  }

  boolean isJoined() {
    return ends.stream().allMatch(end -> end.wire != null);
  }

  boolean isOver() {
    return over;
  }

  /** Counts one second, and returns for how many seconds no byte has been forwarded. */
  int age() {
    return ++silentSeconds;
  }

  void cut() {
    over = true;
    for (End end : ends) {
      end.early.forEach(ByteBuf::release);
      end.early.clear();
      if (end.wire != null) {
        end.wire.hangUp();
      }
    }
  }

  /** One of the two sockets. */
  final class End extends ChannelInboundHandlerAdapter {
    final String key;
    private final int side;

    /** Bytes received before the other side connected. */
    private final Queue<ByteBuf> early = new ArrayDeque<>();

    private @Nullable Wire wire;

    private End(int side, String key) {
      this.side = side;
      this.key = key;
    }

    private End other() {
      return ends.get(1 - side);
    }

    void attach(Wire socket) {
      wire = socket;
      socket.channel.config().setWriteBufferWaterMark(QUEUE);
      socket.valve.limitUnsent(QUEUE.high());
    }

    void start() {
      Channel own = channelOf(this);
      while (own != null && !other().early.isEmpty()) {
        own.writeAndFlush(other().early.remove());
      }
      ends.forEach(End::throttle);
    }

    private @Nullable Channel channelOf(End end) {
      return end.wire == null ? null : end.wire.channel;
    }

    private void throttle() {
      Channel far = channelOf(other());
      if (wire != null) {
        wire.channel.config().setAutoRead(far != null && far.isWritable());
      }
    }

    @Override
    public void channelRead(ChannelHandlerContext context, Object message) {
      Channel far = channelOf(other());
      if (over) {
        ((ByteBuf) message).release();
      } else if (far == null) {
        early.add((ByteBuf) message);
      } else {
        silentSeconds = 0;
        far.write(message);
      }
    }

    @Override
    public void channelReadComplete(ChannelHandlerContext context) {
      Channel far = channelOf(other());
      if (far != null) {
        far.flush();
      }
    }

    @Override
    public void channelWritabilityChanged(ChannelHandlerContext context) {
      other().throttle();
    }

    @Override
    public void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
      context.close();
    }

    /** Flushes this side's remaining bytes to the other side before closing both. */
    @Override
    public void channelInactive(ChannelHandlerContext context) {
      Channel far = channelOf(other());
      if (far == null) {
        cut();
      } else {
        far.writeAndFlush(Unpooled.EMPTY_BUFFER).addListener(written -> cut());
      }
    }
  }
}
