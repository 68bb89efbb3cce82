package io.gradwire.internal.exchange;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.wire.MalformedException;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Every member sends its frame to every other: half a round trip, and N-1 frames sent. With no
 * frames it is a barrier.
 */
public final class FrameExchange extends Exchange {
  private final int self;
  private final List<PagedFrame> frames;
  private final @Nullable Frame own;
  private final long maxFrameBytes;
  private final long[] sent;
  private final long[] received;

  /**
   * Sets up one round.
   *
   * @param frames for each member, the frame to receive into
   * @param own this member's frame, if it has one
   */
  public FrameExchange(int self, List<PagedFrame> frames, @Nullable Frame own, long maxFrameBytes) {
    this.self = self;
    this.frames = frames;
    this.own = own;
    this.maxFrameBytes = maxFrameBytes;
    sent = new long[frames.size()];
    received = new long[frames.size()];
  }

  /** Makes frames to receive into, which can serve round after round. */
  public static List<PagedFrame> newFrames(int members) {
    return Stream.generate(PagedFrame::new).limit(members).toList();
  }

  /** A member's frame, once the round is done. */
  public Frame frame(int member) {
    return member == self && own != null ? own : frames.get(member);
  }

  @Override
  void opened(int member, Offer offer) {
    if (offer.frameBytes() > maxFrameBytes) {
      throw new MalformedException(
          "announced a frame of "
              + offer.frameBytes()
              + " bytes, where the most is "
              + maxFrameBytes);
    }
    if (member != self) {
      frames.get(member).resize(offer.frameBytes());
    }
  }

  @Override
  void agreed(List<Offer> offers) {}

  @Override
  void receive(int member, Chunk chunk) {
    PagedFrame frame = frames.get(member);
    if (chunk.phase() != 0
        || chunk.offset() != received[member]
        || chunk.size() > frame.size() - chunk.offset()) {
      throw new MalformedException("sent bytes that are not the next of its frame");
    }
    frame.write(chunk.offset(), chunk.bytes());
    received[member] += chunk.size();
    chunk.close();
  }

  @Override
  boolean step(Sender sender) {
    Frame frame = own;
    boolean any = false;
    for (int i = 1; frame != null && i < sent.length; i++) {
      int peer = (self + i) % sent.length;
      long offset = sent[peer];
      if (offset < frame.size() && sender.isWritable(peer)) {
        int size = (int) Math.min(Chunk.MAX_BYTES, frame.size() - offset);
        sender.chunk(peer, 0, offset, size, bytes -> frame.read(offset, bytes));
        sent[peer] += size;
        any = true;
      }
    }
    return any;
  }

  @Override
  boolean needs(int peer) {
    return received[peer] < frames.get(peer).size() || (own != null && sent[peer] < own.size());
  }

  @Override
  boolean isSettled() {
    return true;
  }

  @Override
  void discard() {}
}
