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
 * The memory that rounds receive into, used again and again. Where the group outlives a loss, a
 * round's result stays here untouched until every member has opened the next, and so has it too.
 */
public final class Shelf {
  private final boolean keeps;

  /** Frames arrive before all have opened, so even and odd rounds take turns. */
  private final List<List<PagedFrame>> frames = List.of(new ArrayList<>(), new ArrayList<>());

  private final PagedFrame dense = new PagedFrame();
  private int turn;

  private final Deque<PagedFrame> spare = new ArrayDeque<>();

  // If it keeps results: the pieces of this attempt, the round's own terms, and the last round's.
  private final List<PagedFrame> lent = new ArrayList<>();
  private final Map<Long, PagedFrame> terms = new LinkedHashMap<>();
  private final List<PagedFrame> kept = new ArrayList<>();

  public Shelf(boolean keeps) {
    this.keeps = keeps;
  }

  /** Whether a round may have to be redone, or its result passed on. */
  public boolean keeps() {
    return keeps;
  }

  /** A round has finished. */
  public void advance() {
    turn = keeps ? 1 - turn : 0;
    spare.addAll(kept);
    kept.clear();
    kept.addAll(lent);
    kept.addAll(terms.values());
    lent.clear();
    terms.clear();
  }

  /** An attempt begins, so the pieces of an earlier one are of no more use. */
  void restart() {
    spare.addAll(lent);
    lent.clear();
  }

  private PagedFrame take() {
    return spare.isEmpty() ? new PagedFrame() : spare.removeLast();
  }

  /** Room for a piece. */
  PagedFrame borrow() {
    PagedFrame frame = take();
    if (keeps) {
      lent.add(frame);
    }
    return frame;
  }

  /** This attempt has no more use for a piece. */
  void giveBack(PagedFrame frame) {
    if (!keeps) {
      spare.add(frame);
    }
  }

  /**
   * This member's term of a piece. One that lasts is encoded in the first attempt that needs it.
   */
  PagedFrame term(long piece, boolean lasts, Consumer<PagedFrame> encoder) {
    PagedFrame frame = terms.get(piece);
    if (frame == null) {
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

  /** Room for a combined tensor. Ask only once every member has opened the round. */
  PagedFrame dense(long bytes) {
    dense.resizeKeepingRoom(bytes);
    return dense;
  }
}
