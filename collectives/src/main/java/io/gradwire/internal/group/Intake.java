package io.gradwire.internal.group;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.protocol.Transfer;
import io.gradwire.internal.watch.Effort;
import java.util.ArrayDeque;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/** A receive that buffers its chunks as they arrive, so that the destination is not allocated merely because a peer announced its size. {@link Hotline} uses it. */
class Intake implements Transfer {
  final Transfer receive;
  private final Queue<PagedFrame> held = new ArrayDeque<>();

  /** {@code receive} describes what is expected, and validates each chunk. */
  Intake(Transfer receive) {
    this.receive = receive;
  }

  final void hold(Frame piece) {
    PagedFrame copy = new PagedFrame();
    copy.copyFrom(piece);
    held.add(copy);
  }

  /** Passes all buffered chunks to a receive whose destination has been allocated. */
  final void replay(Transfer into) {
    for (long piece = 0; !held.isEmpty(); piece++) {
      into.decode(piece, held.remove());
    }
  }

  @Override
  public void decode(long piece, Frame frame) {
    receive.decode(piece, frame);
    hold(frame);
  }

  @Override
  public long pieces() {
    return receive.pieces();
  }

  @Override
  public final int rank() {
    return receive.rank();
  }

  @Override
  public final boolean sends() {
    return false;
  }

  @Override
  public final String what() {
    return receive.what();
  }

  @Override
  public final long timeoutNs() {
    return receive.timeoutNs();
  }

  @Override
  public final void encode(long piece, long serial, PagedFrame out) {
    throw new UnsupportedOperationException("a receive encodes nothing");
  }

  @Override
  public final void end(@Nullable RuntimeException failure) {
    receive.end(failure);
  }

  @Override
  public final Effort effort() {
    return receive.effort();
  }
}
