package io.gradwire.server.internal.state;

import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.wire.Fields;
import io.gradwire.server.internal.wire.Want;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** A shard's table of clients. It records who is a member, and each client's last applied push, so that a repeated push is applied only once. */
public final class Roll {
  /** How many non-members are remembered. They are mostly clients that disconnected without closing the tensor. */
  public static final int MAX_ROWS = 65_536;

  private static final String ROWS = "roll/rows";
  private static final String REMOVED = "roll/removed";
  private static final String FORGOTTEN = "roll/forgotten";

  /** Ordered from the least to the most recently changed. */
  private final Map<Long, Row> rows = new LinkedHashMap<>();

  private final Set<Row> members = new LinkedHashSet<>();
  private final Set<Row> changed = new LinkedHashSet<>();
  private final List<Long> removed = new ArrayList<>();
  private final int maxRows;
  private long forgotten = Want.NONE;

  Roll(int maxRows) {
    this.maxRows = maxRows;
  }

  public @Nullable Row find(long id) {
    return rows.get(id);
  }

  /** Returns the row of a connected client. If it has none, adds one, which may evict the oldest disconnected non-member. */
  public Row rowOf(long id, int rank) {
    Row row = rows.get(id);
    if (row == null) {
      if (rows.size() - members.size() >= maxRows) {
        rows.values().stream()
            .filter(each -> !each.present && !each.isMember())
            .findFirst()
            .ifPresent(this::forget);
      }
      row = new Row(id, rank);
      row.present = true;
      rows.put(id, row);
    }
    return row;
  }

  private void forget(Row row) {
    forgotten = Math.max(forgotten, row.version);
    remove(row);
  }

  /** Whether a push that this client sent after seeing {@code version} may have been applied, and its row evicted since. */
  public boolean mayHaveForgotten(long id, long version) {
    return version != Want.NONE && forgotten >= version && !rows.containsKey(id);
  }

  public Collection<Row> members() {
    return Collections.unmodifiableSet(members);
  }

  public boolean isAtWork() {
    return members.stream().anyMatch(row -> row.standing == Row.Standing.AT_WORK);
  }

  public void stand(Row row, Row.Standing standing) {
    row.standing = standing;
    changed(row);
  }

  public void changed(Row row) {
    place(row);
    changed.add(row);
  }

  private void place(Row row) {
    Row old = rows.remove(row.id);
    if (old != null && (!row.isMember() || !old.equals(row))) {
      members.remove(old);
    }
    rows.put(row.id, row);
    if (row.isMember()) {
      members.add(row);
    }
  }

  public void remove(Row row) {
    rows.remove(row.id);
    members.remove(row);
    changed.remove(row);
    removed.add(row.id);
  }

  boolean hasChanged() {
    return !changed.isEmpty() || !removed.isEmpty();
  }

  /** Saves all rows, or only the changes since {@link #settle}. */
  void save(Contents out, boolean all) {
    out.put(FORGOTTEN, forgotten)
        .put(
            REMOVED,
            Fields.encode(
                bytes ->
                    Fields.writeList(bytes, all ? List.<Long>of() : removed, bytes::writeLongLE)))
        .put(
            ROWS,
            Fields.encode(
                bytes ->
                    Fields.writeList(
                        bytes, all ? rows.values() : changed, row -> row.write(bytes))));
  }

  void settle() {
    changed.clear();
    removed.clear();
  }

  void load(Checkpoint in) {
    forgotten = in.number(FORGOTTEN);
    Fields gone = Fields.of(in.bytes(REMOVED));
    gone.list(gone::i64).stream().map(rows::get).filter(Objects::nonNull).forEach(this::remove);
    Fields saved = Fields.of(in.bytes(ROWS));
    saved.list(() -> Row.read(saved)).forEach(this::place);
    settle();
  }
}
