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

/**
 * A tensor's clients: its members, and what each client last pushed, so that a push which comes
 * again is applied once.
 */
public final class Roll {
  /** How many clients that vanished without a word are remembered, besides members. */
  public static final int MAX_ROWS = 65_536;

  private static final String ROWS = "roll/rows";
  private static final String REMOVED = "roll/removed";
  private static final String FORGOTTEN = "roll/forgotten";

  /** Those that have changed last come last. */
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

  /** The row of a client that is connected, which is new if it has none. */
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

  /**
   * Whether a push from after this version may have been applied, and then forgotten with its
   * client.
   */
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

  /** Adds all rows, or those that have changed since {@link #settle}. */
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
