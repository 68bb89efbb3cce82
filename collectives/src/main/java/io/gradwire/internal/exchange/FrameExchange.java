package io.gradwire.internal.exchange;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.wire.MalformedException;
import java.util.Arrays;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** An exchange in which every member sends its frame to every other: half a round trip, and N-1 frames sent. With no frames it is a barrier. */
public final class FrameExchange extends Exchange {
  private final int self;
  private final Shelf shelf;
  private final @Nullable Frame own;
  private final long maxFrameBytes;
  private final PagedFrame nothing = new PagedFrame();
  private final PagedFrame[] frames;
  private final long[] sent;
  private final long[] received;

  /** {@code ownFrame} is null if this member has nothing to send. */
  public FrameExchange(
      int self, int members, Shelf shelf, @Nullable Frame own, long maxFrameBytes) {
    this.self = self;
    this.shelf = shelf;
    this.own = own;
    this.maxFrameBytes = maxFrameBytes;
    frames = new PagedFrame[members];
    Arrays.fill(frames, nothing);
    sent = new long[members];
    received = new long[members];
  }

  @Override
  void opened(int member, Offer offer) {
    if (offer.frameBytes() > maxFrameBytes) {
      throw new MalformedException(
          "announced a frame of "
              + offer.frameBytes()
              + " bytes, but the limit is "
              + maxFrameBytes);
    }
    if (offer.frameBytes() == 0) {
      return;
    }
    // Invariant: the retained result does not share the codec's frame.
    if (member == self && !shelf.keeps()) {
      frames[member] = PagedFrame.cast(requireNonNull(own));
      return;
    }
    frames[member] = shelf.frame(member, offer.frameBytes());
    if (member == self) {
      // Copy it, since the codec overwrites its frame before the other members have this one.
      frames[member].copyFrom(requireNonNull(own));
    }
  }

  @Override
  void agreed(List<Offer> offers) {}

  @Override
  void receive(int member, Chunk chunk) {
    PagedFrame frame = frames[member];
    if (chunk.phase() != 0
        || chunk.offset() != received[member]
        || chunk.size() > frame.size() - chunk.offset()) {
      throw new MalformedException("sent bytes of its frame out of order or beyond its end");
    }
    frame.write(chunk.offset(), chunk.bytes());
    received[member] += chunk.size();
    chunk.close();
  }

  @Override
  boolean step(Sender sender) {
    Frame frame = frames[self];
    boolean any = false;
    for (int i = 1; i < sent.length; i++) {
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
  boolean awaits(int peer) {
    return received[peer] < frames[peer].size();
  }

  @Override
  boolean owes(int peer) {
    return sent[peer] < frames[self].size();
  }

  @Override
  boolean isSettled() {
    return true;
  }

  @Override
  Result.Form form() {
    return Result.Form.FRAMES;
  }

  @Override
  List<Frame> parts() {
    return List.<Frame>of(frames);
  }

  @Override
  void discard() {}
}
