package io.gradwire.server.internal.state;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.server.internal.store.RequestBodyPool;
import io.gradwire.server.internal.store.ServerFrameSerializer;
import java.util.HashMap;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * The compressed deltas of a shard's most recent versions, from which all clients' pulls are
 * served. Frames are reused, so look an entry up again after each new version.
 */
public final class DeltaLog {
  private static final int ENTRY_OVERHEAD_BYTES = 128;

  /**
   * How many entries a snapshot keeps. That is enough for clients that are up to date; the others
   * pull all values after a restart.
   */
  private static final int MAX_SAVED_ENTRIES = 64;

  private static final String SUMMARY = "history/verdict/";
  private static final String FRAME = "history/frame/";

  /**
   * The change that produced one version.
   *
   * @param frame null if nothing changed
   * @param summary the encoded round summary; empty unless the tensor is averaging-only
   * @param bytesBefore the total bytes of all earlier entries
   */
  @SuppressWarnings("ArrayRecordComponent") // Never compared or changed.
  public record Entry(@Nullable PagedFrame frame, byte[] summary, long bytesBefore) {
    long bytes() {
      return summary.length + (frame == null ? 0 : frame.size());
    }

    long cost() {
      return ENTRY_OVERHEAD_BYTES
          + summary.length
          + (frame == null ? 0 : RequestBodyPool.cost(frame.size()));
    }
  }

  private final Map<Long, Entry> entries = new HashMap<>();
  private final long maxCost;
  private final long usefulBytes;
  private long newest;
  private long cost;
  private long totalBytes;
  private @Nullable PagedFrame spare;

  /**
   * Limits the entries' memory to {@code maxCost}, and their total size to {@code usefulBytes},
   * beyond which sending all values is cheaper. The newest entry is always kept.
   */
  DeltaLog(long maxCost, long usefulBytes) {
    this.maxCost = maxCost;
    this.usefulBytes = usefulBytes;
  }

  public long version() {
    return newest;
  }

  public @Nullable Entry at(long version) {
    return entries.get(version);
  }

  /** Whether all deltas since a version are kept, and are small enough to be worth sending. */
  public boolean covers(long version) {
    Entry next = entries.get(version + 1);
    return version == newest || (next != null && totalBytes - next.bytesBefore <= usefulBytes);
  }

  /** Appends a version, with a copy of its frame. */
  void add(@Nullable Frame frame, byte[] summary) {
    PagedFrame copy = null;
    if (frame != null) {
      copy = spare == null ? new PagedFrame() : spare;
      spare = null;
      copy.copyFrom(frame);
    }
    Entry entry = new Entry(copy, summary, totalBytes);
    entries.put(++newest, entry);
    totalBytes += entry.bytes();
    cost += entry.cost();
    while (entries.size() > 1 && (cost > maxCost || !covers(newest - entries.size()))) {
      Entry oldest = requireNonNull(entries.remove(newest - entries.size() + 1));
      cost -= oldest.cost();
      spare = oldest.frame == null ? spare : oldest.frame;
    }
  }

  /**
   * Discards all deltas and jumps to a version, which clients can then reach only by pulling all
   * values.
   */
  void restartAt(long version) {
    entries.clear();
    cost = 0;
    newest = version;
  }

  void save(CheckpointWriter out) {
    for (int age = 0; age < Math.min(MAX_SAVED_ENTRIES, entries.size()); age++) {
      Entry entry = requireNonNull(entries.get(newest - age));
      out.put(SUMMARY + age, entry.summary);
      if (entry.frame != null) {
        ServerFrameSerializer.put(out, FRAME + age, entry.frame);
      }
    }
  }

  void load(CheckpointEntryReader in, long version) {
    int count = 0;
    while (in.has(SUMMARY + count)) {
      count++;
    }
    restartAt(version - count);
    for (int age = count - 1; age >= 0; age--) {
      add(
          in.has(FRAME + age) ? ServerFrameSerializer.read(in, FRAME + age) : null,
          in.bytes(SUMMARY + age));
    }
  }
}
