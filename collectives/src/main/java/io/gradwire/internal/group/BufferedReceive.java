package io.gradwire.internal.group;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.protocol.PeerTransfer;
import io.gradwire.internal.watch.CallStats;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;

/**
 * A receive that buffers its chunks as they arrive, so that the destination is not allocated merely
 * because a peer announced its size. {@link PeerChannel} uses it.
 */
class BufferedReceive implements PeerTransfer {
  final PeerTransfer delegate;
  private final Queue<PagedFrame> buffered = new ArrayDeque<>();

  /** {@code delegate} describes what is expected, and validates each chunk. */
  BufferedReceive(PeerTransfer delegate) {
    this.delegate = delegate;
  }

  final void buffer(Frame chunk) {
    PagedFrame copy = new PagedFrame();
    copy.copyFrom(chunk);
    buffered.add(copy);
  }

  /** Passes all buffered chunks to a receive whose destination has been allocated. */
  final void replay(PeerTransfer into) {
    for (long chunk = 0; !buffered.isEmpty(); chunk++) {
      into.decode(chunk, buffered.remove());
    }
  }

  @Override
  public void decode(long chunk, Frame frame) {
    delegate.decode(chunk, frame);
    buffer(frame);
  }

  @Override
  public long chunks() {
    return delegate.chunks();
  }

  @Override
  public final int rank() {
    return delegate.rank();
  }

  @Override
  public final boolean isSend() {
    return false;
  }

  @Override
  public final String description() {
    return delegate.description();
  }

  @Override
  public final long timeoutNs() {
    return delegate.timeoutNs();
  }

  @Override
  public final void encode(long chunk, long serial, PagedFrame out) {
    throw new UnsupportedOperationException("a receive encodes nothing");
  }

  @Override
  public final CompletableFuture<Void> completion() {
    return delegate.completion();
  }

  @Override
  public final CallStats stats() {
    return delegate.stats();
  }
}
