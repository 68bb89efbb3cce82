package io.gradwire.internal.exchange;

import io.gradwire.compress.internal.frame.PagedFrame;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/**
 * The buffers that rounds receive into, reused from round to round. In an elastic group a round's
 * result stays here untouched until every member has opened the next round, which proves that all
 * have the result.
 */
public final class RoundBufferPool {
  private final boolean retainsResults;

  /**
   * Frames can arrive before all members have opened a round, so even and odd rounds use separate
   * buffers.
   */
  private final List<List<PagedFrame>> frames = List.of(new ArrayList<>(), new ArrayList<>());

  private final PagedFrame dense = new PagedFrame();
  private int parity;

  private final Deque<PagedFrame> free = new ArrayDeque<>();

  // Only if results are retained: the chunks of this attempt, this round's own addends, and the
  // buffers of the previous round.
  private final List<PagedFrame> borrowed = new ArrayList<>();
  private final Map<Long, PagedFrame> ownAddends = new LinkedHashMap<>();
  private final List<PagedFrame> previousRound = new ArrayList<>();

  public RoundBufferPool(boolean retainsResults) {
    this.retainsResults = retainsResults;
  }

  /** Whether a round may have to be retried, or its result forwarded to another member. */
  public boolean retainsResults() {
    return retainsResults;
  }

  /** Called when a round has finished. Frees the buffers of the round before it. */
  public void finishRound() {
    // Invariant: the next round does not overwrite the retained result.
    parity = retainsResults ? 1 - parity : 0;
    free.addAll(previousRound);
    previousRound.clear();
    previousRound.addAll(borrowed);
    previousRound.addAll(ownAddends.values());
    borrowed.clear();
    ownAddends.clear();
  }

  /** Called when an attempt begins. Frees the chunks of the previous attempt. */
  void beginAttempt() {
    free.addAll(borrowed);
    borrowed.clear();
  }

  private PagedFrame takeFree() {
    return free.isEmpty() ? new PagedFrame() : free.removeLast();
  }

  /** Returns a buffer for a chunk. */
  PagedFrame borrow() {
    PagedFrame frame = takeFree();
    if (retainsResults) {
      borrowed.add(frame);
    }
    return frame;
  }

  /** Frees a chunk that this attempt no longer needs, unless results are retained. */
  void release(PagedFrame frame) {
    if (!retainsResults) {
      free.add(frame);
    }
  }

  /**
   * Returns this member's encoded addend for a chunk. A reusable one is encoded only in the first
   * attempt that needs it.
   */
  PagedFrame ownAddend(long chunk, boolean reusable, Consumer<PagedFrame> encoder) {
    PagedFrame frame = ownAddends.get(chunk);
    if (frame == null) {
      // Invariant: a redone round sends the same encoding of a chunk.
      frame =
          retainsResults && reusable
              ? ownAddends.computeIfAbsent(chunk, unused -> takeFree())
              : borrow();
      encoder.accept(frame);
    }
    return frame;
  }

  PagedFrame frameBuffer(int member, long bytes) {
    List<PagedFrame> row = frames.get(parity);
    while (row.size() <= member) {
      row.add(new PagedFrame());
    }
    row.get(member).resize(bytes);
    return row.get(member);
  }

  /**
   * Returns the buffer for a combined tensor. It holds the previous result, so call this only after
   * every member has opened the round.
   */
  PagedFrame denseBuffer(long bytes) {
    dense.resizeKeepingCapacity(bytes);
    return dense;
  }
}
