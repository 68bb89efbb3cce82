package io.gradwire.internal.membership;

import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/** Stores the views of the world and of all its sub-groups as a single entry of a {@link Journal}. */
final class Ledger {
  private final Journal journal;
  private final Map<String, Journal.Entry> groups = new TreeMap<>();
  private Journal.@Nullable Entry world;

  /** Whether a sub-group may be running that {@link #groups} does not list. */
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

  /** Call it when the world is about to form: from then on the coordinator sees every sub-group begin. */
  void complete() {
    partial = false;
  }

  /** Returns once a group's view is durable. Nothing is written until the world's view has been recovered, because there is no entry to add to; a restart then recovers the sub-groups again. */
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
