package io.gradwire.server.internal.state;

import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.server.internal.wire.PullSpec;
import io.gradwire.server.internal.wire.ServerWireFields;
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
 * A shard's table of clients. It records who is a member, and each client's last applied push, so
 * that a repeated push is applied only once.
 */
public final class ClientTable {
  /**
   * How many non-members are remembered. They are mostly clients that disconnected without closing
   * the tensor.
   */
  public static final int MAX_ROWS = 65_536;

  private static final String ROWS = "roll/rows";
  private static final String REMOVED = "roll/removed";
  private static final String FORGOTTEN = "roll/forgotten";

  /** Ordered from the least to the most recently changed. */
  private final Map<Long, ClientRecord> rows = new LinkedHashMap<>();

  private final Set<ClientRecord> members = new LinkedHashSet<>();
  private final Set<ClientRecord> changed = new LinkedHashSet<>();
  private final List<Long> removed = new ArrayList<>();
  private final int maxRows;
  private long newestEvictedVersion = PullSpec.NO_VERSION;

  ClientTable(int maxRows) {
    this.maxRows = maxRows;
  }

  public @Nullable ClientRecord find(long id) {
    return rows.get(id);
  }

  /**
   * Returns the row of a connected client. If it has none, adds one, which may evict the oldest
   * disconnected non-member.
   */
  public ClientRecord getOrCreate(long id, int rank) {
    ClientRecord row = rows.get(id);
    if (row == null) {
      if (rows.size() - members.size() >= maxRows) {
        rows.values().stream()
            .filter(each -> !each.connected && !each.isMember())
            .findFirst()
            .ifPresent(this::evict);
      }
      row = new ClientRecord(id, rank);
      row.connected = true;
      rows.put(id, row);
    }
    return row;
  }

  private void evict(ClientRecord row) {
    newestEvictedVersion = Math.max(newestEvictedVersion, row.version);
    remove(row);
  }

  /**
   * Whether a push that this client sent after seeing {@code version} may have been applied, and
   * its row evicted since.
   */
  public boolean mayHaveEvicted(long id, long version) {
    return version != PullSpec.NO_VERSION
        && newestEvictedVersion >= version
        && !rows.containsKey(id);
  }

  public Collection<ClientRecord> members() {
    return Collections.unmodifiableSet(members);
  }

  public boolean hasActiveMembers() {
    return members.stream().anyMatch(row -> row.status == ClientRecord.MemberStatus.ACTIVE);
  }

  public void setStatus(ClientRecord row, ClientRecord.MemberStatus status) {
    row.status = status;
    markChanged(row);
  }

  public void markChanged(ClientRecord row) {
    insert(row);
    changed.add(row);
  }

  private void insert(ClientRecord row) {
    ClientRecord old = rows.remove(row.id);
    if (old != null && (!row.isMember() || !old.equals(row))) {
      members.remove(old);
    }
    rows.put(row.id, row);
    if (row.isMember()) {
      members.add(row);
    }
  }

  public void remove(ClientRecord row) {
    rows.remove(row.id);
    members.remove(row);
    changed.remove(row);
    removed.add(row.id);
  }

  boolean hasChanged() {
    return !changed.isEmpty() || !removed.isEmpty();
  }

  /** Saves all rows, or only the changes since {@link #clearChanges}. */
  void save(CheckpointWriter out, boolean all) {
    List<Long> removedIds = all ? List.of() : removed;
    out.put(FORGOTTEN, newestEvictedVersion)
        .put(REMOVED, ServerWireFields.encodeList(removedIds, (id, bytes) -> bytes.writeLongLE(id)))
        .put(ROWS, ServerWireFields.encodeList(all ? rows.values() : changed, ClientRecord::write));
  }

  void clearChanges() {
    changed.clear();
    removed.clear();
  }

  void load(CheckpointEntryReader in) {
    newestEvictedVersion = in.number(FORGOTTEN);
    ServerWireFields.decodeList(in.bytes(REMOVED), WireReader::readLong).stream()
        .map(rows::get)
        .filter(Objects::nonNull)
        .forEach(this::remove);
    ServerWireFields.decodeList(in.bytes(ROWS), ClientRecord::read).forEach(this::insert);
    clearChanges();
  }
}
