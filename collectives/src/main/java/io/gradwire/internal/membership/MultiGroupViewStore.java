package io.gradwire.internal.membership;

import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/**
 * Stores the views of the world and of all its sub-groups as a single entry of a {@link ViewStore}.
 */
final class MultiGroupViewStore {
  private final ViewStore store;
  private final Map<String, ViewStore.Entry> groups = new TreeMap<>();
  private ViewStore.@Nullable Entry world;

  /** Whether a sub-group may be running that {@link #groups} does not list. */
  private boolean partial = true;

  MultiGroupViewStore(ViewStore store) {
    this.store = store;
  }

  void resume(ViewStore.Entry entry) {
    world = entry;
    partial = entry.partial();
    entry.groups().forEach(group -> groups.put(group.groupConfig().path(), group));
  }

  boolean isPartial() {
    return partial;
  }

  /**
   * Call it when the world is about to form: from then on the coordinator sees every sub-group
   * begin.
   */
  void markComplete() {
    partial = false;
  }

  /**
   * Returns once a group's view is durable. Nothing is written until the world's view has been
   * recovered, because there is no entry to add to; a restart then recovers the sub-groups again.
   */
  void write(ViewStore.Entry entry) {
    if (!entry.groupConfig().isSubgroup()) {
      world = entry;
    } else if (entry.membershipView().members().isEmpty()) {
      groups.remove(entry.groupConfig().path());
    } else {
      groups.put(entry.groupConfig().path(), entry);
    }
    if (world != null) {
      store.write(
          new ViewStore.Entry(
              world.groupConfig(), world.membershipView(), List.copyOf(groups.values()), partial));
    }
  }
}
