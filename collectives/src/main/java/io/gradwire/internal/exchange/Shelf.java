package io.gradwire.internal.exchange;

import io.gradwire.compress.internal.frame.PagedFrame;
import java.util.ArrayList;
import java.util.List;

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
