package io.gradwire.transport.internal.netty;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.transport.internal.StreamId;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufUtil;
import io.netty.buffer.Unpooled;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;

class SocketFrameDecoderTest implements SocketFrameDecoder.Receiver {
  private final List<ByteBuf> buffers = new ArrayList<>();
  private final List<String> found = new ArrayList<>();

  private ByteBuf allocate(int bytes) {
    buffers.add(Unpooled.buffer(bytes));
    return buffers.get(buffers.size() - 1);
  }

  @Override
  public void onHeader(SocketFrameType type, StreamId stream, int length) {}

  @Override
  public void onFrame(SocketFrameType type, StreamId stream, ByteBuf body) {
    found.add(ByteBufUtil.hexDump(body));
    body.release();
  }

  @Test
  void framesAreIntactWithOrWithoutDirectReads() throws IOException {
    for (int seed = 0; seed < 200; seed++) {
      Random random = new Random(seed);
      ByteBuf stream = Unpooled.buffer();
      List<String> sent = new ArrayList<>();
      for (int i = 0; i < 20; i++) {
        byte[] body = new byte[random.nextInt(random.nextBoolean() ? 6 : 300)];
        random.nextBytes(body);
        stream.writeIntLE(SocketFrameType.MESSAGE.header(body.length)).writeBytes(body);
        sent.add(ByteBufUtil.hexDump(body));
      }
      found.clear();
      feed(stream, random);

      assertThat(found).as("seed %d", seed).isEqualTo(sent);
    }
    assertThat(buffers).allMatch(buffer -> buffer.refCnt() == 0);
  }

  /** Some reads return nothing, and some do not use the buffer that the decoder lent. */
  private void feed(ByteBuf stream, Random random) throws IOException {
    SocketFrameDecoder decoder = new SocketFrameDecoder(this, this::allocate, false);
    while (stream.isReadable()) {
      ByteBuf read = decoder.lendReadBuffer();
      if (read != null && random.nextInt(4) == 0) {
        read.release();
        read = null;
      }
      read = read == null ? allocate(64) : read;
      int most = Math.min(read.writableBytes(), stream.readableBytes());
      read.writeBytes(stream, random.nextBoolean() ? most : random.nextInt(most + 1));
      while (read.isReadable()) {
        decoder.advance(read);
      }
      read.release();
    }
  }
}
