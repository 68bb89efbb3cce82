package io.gradwire.internal.membership;

import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/**
 * Keeps the views of the world and of its sub-groups in one journal, whose entry holds them all.
 */
final class Ledger {
  private final Journal journal;
  private final Map<String, Journal.Entry> groups = new TreeMap<>();
  private Journal.@Nullable Entry world;

  /** Whether a sub-group that it does not list may be running all the same. */
  private boolean partial = true;

  Ledger(Journal journal) {
    this.journal = journal;
  }

  void resume(Journal.Entry entry) {
    world = entry;
    partial = entry.partial();
    entry.groups().forEach(group -> groups.put(group.terms().group(), group));
  }

  boolean isPartial() {
    return partial;
  }

  /** The world is about to form, so it has seen every sub-group begin. */
  void complete() {
    partial = false;
  }

  /**
   * Returns once a group's view is safe. Until the world's view has been recollected there is no
   * entry to add to, and a restart recollects the sub-groups again.
   */
  void write(Journal.Entry entry) {
    if (!entry.terms().isSubgroup()) {
      world = entry;
    } else if (entry.roster().members().isEmpty()) {
      groups.remove(entry.terms().group());
    } else {
      groups.put(entry.terms().group(), entry);
    }
    if (world != null) {
      journal.write(
          new Journal.Entry(world.terms(), world.roster(), List.copyOf(groups.values()), partial));
    }
  }
}
