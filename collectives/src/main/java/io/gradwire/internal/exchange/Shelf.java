package io.gradwire.internal.exchange;

import io.gradwire.compress.internal.frame.PagedFrame;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/** The buffers that rounds receive into, reused from round to round. In an elastic group a round's result stays here untouched until every member has opened the next round, which proves that all have the result. */
public final class Shelf {
  private final boolean keeps;

  /** Frames can arrive before all members have opened a round, so even and odd rounds use separate buffers. */
  private final List<List<PagedFrame>> frames = List.of(new ArrayList<>(), new ArrayList<>());

  private final PagedFrame dense = new PagedFrame();
  private int turn;

  private final Deque<PagedFrame> spare = new ArrayDeque<>();

  // Only if results are retained: the chunks of this attempt, this round's own addends, and the
  // buffers of the previous round.
  private final List<PagedFrame> lent = new ArrayList<>();
  private final Map<Long, PagedFrame> terms = new LinkedHashMap<>();
  private final List<PagedFrame> kept = new ArrayList<>();

  public Shelf(boolean keeps) {
    this.keeps = keeps;
  }

  /** Whether a round may have to be retried, or its result forwarded to another member. */
  public boolean keeps() {
    return keeps;
  }

  /** Called when a round has finished. Frees the buffers of the round before it. */
  public void advance() {
    // Invariant: the next round does not overwrite the retained result.
    turn = keeps ? 1 - turn : 0;
    spare.addAll(kept);
    kept.clear();
    kept.addAll(lent);
    kept.addAll(terms.values());
    lent.clear();
    terms.clear();
  }

  /** Called when an attempt begins. Frees the chunks of the previous attempt. */
  void restart() {
    spare.addAll(lent);
    lent.clear();
  }

  private PagedFrame take() {
    return spare.isEmpty() ? new PagedFrame() : spare.removeLast();
  }

  /** Returns a buffer for a chunk. */
  PagedFrame borrow() {
    PagedFrame frame = take();
    if (keeps) {
      lent.add(frame);
    }
    return frame;
  }

  /** Frees a chunk that this attempt no longer needs, unless results are retained. */
  void giveBack(PagedFrame frame) {
    if (!keeps) {
      spare.add(frame);
    }
  }

  /** Returns this member's encoded addend for a chunk. A reusable one is encoded only in the first attempt that needs it. */
  PagedFrame term(long piece, boolean lasts, Consumer<PagedFrame> encoder) {
    PagedFrame frame = terms.get(piece);
    if (frame == null) {
      // Invariant: a redone round sends the same encoding of a chunk.
      frame = keeps && lasts ? terms.computeIfAbsent(piece, unused -> take()) : borrow();
      encoder.accept(frame);
    }
    return frame;
  }

  PagedFrame frame(int member, long bytes) {
    List<PagedFrame> row = frames.get(turn);
    while (row.size() <= member) {
      row.add(new PagedFrame());
    }
    row.get(member).resize(bytes);
    return row.get(member);
  }

  /** Returns the buffer for a combined tensor. It holds the previous result, so call this only after every member has opened the round. */
  PagedFrame dense(long bytes) {
    dense.resizeKeepingRoom(bytes);
    return dense;
  }
}
