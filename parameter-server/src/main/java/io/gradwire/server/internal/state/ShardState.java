package io.gradwire.server.internal.state;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.exchange.RoundContribution;
import io.gradwire.internal.settings.ServerSettings;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.server.internal.config.ShardRange;
import io.gradwire.server.internal.config.TensorDescriptor;
import io.gradwire.server.internal.store.CheckpointFrames;
import io.gradwire.server.internal.store.RequestBody;
import io.gradwire.server.internal.store.ShardJournal;
import io.gradwire.server.internal.wire.RoundSummary;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.Consumer;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;

/**
 * The durable state of one server's range of one tensor: its values and its client table. Each
 * change is one journal record, which also holds the rows of the clients whose pushes it applies.
 * So a push and the record that it was applied survive a crash together or not at all.
 */
public final class ShardState {
  /** The format version of snapshots and records. */
  private static final int FORMAT = 1;

  /** A round with more frames than this is logged as their sum. */
  private static final int MAX_LOGGED_FRAMES = 256;

  private static final String SERIAL = ShardJournal.SERIAL;
  private static final String SUMMARY = "ledger/verdict";
  private static final String SUMMARY_COUNT = "ledger/verdicts";
  private static final String RESTORED = "ledger/restored";
  private static final String EMPTY_ROUND = "update/passes";
  private static final String RATE = "update/rate";
  private static final String SCALE = "update/scale";
  private static final String CONTRIBUTIONS = "update/offers";
  private static final String MEAN = "update/mean";
  private static final String FRAME = "update/frame/";
  private static final byte[] NO_SUMMARY = new byte[0];

  /**
   * Identifies one range of one tensor.
   *
   * @param tensorId distinguishes the tensor from an earlier one with the same name, and is the
   *     same on all its servers
   */
  public record Identity(
      String name, int index, int count, long tensorId, TensorDescriptor descriptor) {
    public ShardRange range() {
      return ShardRange.of(descriptor.layout(), index, count);
    }

    void save(CheckpointWriter out) {
      out.put("title/format", FORMAT)
          .put("title/name", name)
          .put("title/index", index)
          .put("title/count", count)
          .put("title/life", tensorId)
          .put("title/declaration", descriptor.encode());
    }

    static Identity read(CheckpointEntryReader in) {
      if (in.number("title/format") != FORMAT) {
        throw in.error(
            String.format(
                Locale.ROOT,
                "it has the server's format %d, and this gradwire reads format %d; upgrade"
                    + " gradwire",
                in.number("title/format"),
                FORMAT));
      }
      long index = in.number("title/index");
      long count = in.number("title/count");
      if (index < 0 || index >= count || count > ServerSettings.MAX_COUNT) {
        throw new IllegalArgumentException("it is for server " + index + " of " + count);
      }
      return new Identity(
          in.text("title/name"),
          (int) index,
          (int) count,
          in.number("title/life"),
          TensorDescriptor.decode(in.bytes("title/declaration")));
    }
  }

  private final Identity identity;
  private final ShardRange range;
  private final ShardJournal journal;
  private final Kernels kernels;
  private final PushAggregator aggregator;
  private final ShardValues values;
  private final ClientTable clientTable;
  private long serial;
  private long summaryCount;
  private long lastRestoreId = -1;
  private byte[] lastSummary = NO_SUMMARY;
  private List<RoundContribution> contributions = List.of();
  private List<RequestBody> frames = List.of();

  /** Creates a shard of zeros, which becomes durable at the first {@link #assign}. */
  public ShardState(
      Identity identity, ShardJournal journal, KernelChoice kernelChoice, int maxRows) {
    this.identity = identity;
    this.journal = journal;
    range = identity.range();
    kernels = kernelChoice.open();
    aggregator = new PushAggregator(identity.descriptor, range, kernels, kernelChoice);
    values = new ShardValues(identity.descriptor, range, kernels, kernelChoice);
    clientTable = new ClientTable(maxRows);
  }

  /**
   * Recovers a shard from its journal. {@code admit} may throw to refuse the tensor before its
   * memory is allocated.
   */
  public static ShardState recover(
      ShardJournal journal, KernelChoice kernelChoice, int maxRows, Consumer<Identity> admit) {
    List<ShardState> created = new ArrayList<>();
    Consumer<CheckpointEntryReader> load =
        in -> {
          Identity identity = Identity.read(in);
          admit.accept(identity);
          created.add(new ShardState(identity, journal, kernelChoice, maxRows));
          created.get(0).values.load(in);
          created.get(0).loadMetadata(in);
        };
    try {
      return journal.replay(
          in -> {
            readChecked(in, load);
            return created.get(0);
          },
          (shardState, in) -> readChecked(in, shardState::replayRecord));
    } catch (RuntimeException | Error e) {
      created.forEach(ShardState::close);
      throw e;
    }
  }

  /**
   * Runs a reader, and reports its errors as an unusable checkpoint. A valid checksum does not
   * prove that the entries make sense, or that their codec is installed.
   */
  private static void readChecked(
      CheckpointEntryReader in, Consumer<CheckpointEntryReader> reader) {
    try {
      reader.accept(in);
    } catch (CheckpointException e) {
      throw e;
    } catch (IllegalArgumentException | MalformedMessageException | CorruptAddendException e) {
      throw in.error(
          "the server cannot use it ("
              + e.getMessage()
              + "); start with the gradwire and codecs that wrote it, or restore it from a copy");
    }
  }

  public Identity identity() {
    return identity;
  }

  public ShardRange range() {
    return range;
  }

  public ShardValues values() {
    return values;
  }

  public ClientTable clientTable() {
    return clientTable;
  }

  public long maxPushBytes() {
    return aggregator.maxFrameBytes();
  }

  /** The number that the next round summary will have. */
  public long nextSummaryNumber() {
    return summaryCount + 1;
  }

  /**
   * Returns an encoded summary, or null unless it is the latest. Older ones are not needed, since
   * no later round can complete without the members of the latest.
   */
  public byte @Nullable [] summary(long number) {
    return number > 0 && number == summaryCount ? lastSummary : null;
  }

  /**
   * Sets the values and writes a snapshot; see {@link ShardValues#assign}. The first call produces
   * version 0.
   */
  public void assign(Frame bytes, long updates, boolean first) {
    values.assign(bytes, updates);
    if (!first) {
      values.startAssignedVersion();
    }
    snapshot();
  }

  /** Overwrites the values, unless a restore with this ID or a higher one has already done so. */
  public void restore(Frame bytes, long updates, long restoreId) {
    // Invariant: an overwrite that arrives late is ignored.
    if (restoreId > lastRestoreId) {
      lastRestoreId = restoreId;
      assign(bytes, updates, false);
    }
  }

  /** Replaces the residual of the pull codec, if the tensor is still at the given version. */
  public void restoreResidual(Frame bytes, long version) {
    if (version == values.version()) {
      values.restoreResidual(bytes);
      snapshot();
    }
  }

  /**
   * Sums the frames of the contributing pushes for the {@link #update} that follows. Changes
   * nothing else.
   *
   * @return whether the sum can be applied
   * @throws CorruptAddendException if a frame is corrupt; it gives the frame's index
   */
  public boolean combine(
      List<RoundContribution> pushedContributions, List<RequestBody> pushedFrames) {
    contributions = pushedContributions;
    frames = pushedFrames;
    return aggregator.combine(contributions, frames);
  }

  /**
   * Applies the result of {@link #combine} as a new version. The caller must already have updated
   * the clients' rows.
   */
  public void update(float rate, float scale, @Nullable RoundSummary roundSummary) {
    appendRecord(
        roundSummary,
        out -> {
          out.put(RATE, Float.floatToIntBits(rate)).put(SCALE, Float.floatToIntBits(scale));
          if (frames.size() > MAX_LOGGED_FRAMES
              || frames.stream().mapToLong(Frame::size).sum() > range.bytes()) {
            out.put(MEAN, aggregator.mean());
            return;
          }
          out.put(
              CONTRIBUTIONS,
              WireReader.encode(
                  bytes ->
                      WireReader.writeList(
                          bytes, contributions, contribution -> contribution.write(bytes))));
          for (int i = 0; i < frames.size(); i++) {
            CheckpointFrames.put(out, FRAME + i, frames.get(i));
          }
        });
    values.update(aggregator.mean(), rate, scale, lastSummary);
    frames = List.of();
  }

  /** Records a round without contributors, as a new version with the same values. */
  public void recordEmptyRound(RoundSummary roundSummary) {
    appendRecord(roundSummary, out -> out.put(EMPTY_ROUND, 1));
    values.addEmptyVersion(lastSummary);
  }

  /** Records the summary of a barrier, which creates no version. */
  public void recordBarrier(RoundSummary roundSummary) {
    appendRecord(roundSummary, out -> {});
  }

  private void appendRecord(
      @Nullable RoundSummary roundSummary, Consumer<CheckpointWriter> change) {
    serial++;
    if (roundSummary != null) {
      summaryCount++;
      lastSummary = roundSummary.encode();
    }
    journal.append(
        () -> {
          CheckpointWriter out = saveMetadata(ShardJournal.RECORD, false, roundSummary != null);
          change.accept(out);
          return out;
        });
    clientTable.clearChanges();
  }

  private CheckpointWriter saveMetadata(String kind, boolean allRows, boolean withSummary) {
    CheckpointWriter out =
        new CheckpointWriter(kind).put(SERIAL, serial).put(SUMMARY_COUNT, summaryCount);
    clientTable.save(out, allRows);
    return withSummary ? out.put(SUMMARY, lastSummary) : out;
  }

  private void loadMetadata(CheckpointEntryReader in) {
    serial = in.number(SERIAL);
    summaryCount = in.number(SUMMARY_COUNT);
    lastRestoreId = in.has(RESTORED) ? in.number(RESTORED) : lastRestoreId;
    lastSummary = in.has(SUMMARY) ? in.bytes(SUMMARY) : lastSummary;
    clientTable.load(in);
  }

  private void replayRecord(CheckpointEntryReader in) {
    if (in.number(SERIAL) <= serial) {
      return;
    }
    if (in.number(SERIAL) != serial + 1) {
      throw in.error(
          "it does not follow the snapshot; restore the snapshot and the log from the same copy");
    }
    loadMetadata(in);
    if (in.has(EMPTY_ROUND)) {
      values.addEmptyVersion(lastSummary);
    } else if (in.has(RATE)) {
      recombine(in);
      values.update(
          aggregator.mean(),
          Float.intBitsToFloat((int) in.number(RATE)),
          Float.intBitsToFloat((int) in.number(SCALE)),
          lastSummary);
    }
  }

  private void recombine(CheckpointEntryReader in) {
    if (in.has(MEAN)) {
      in.read(MEAN, aggregator.mean());
      return;
    }
    WireReader saved = WireReader.of(in.bytes(CONTRIBUTIONS));
    List<RoundContribution> logged = saved.readList(() -> RoundContribution.read(saved));
    aggregator.combine(
        logged,
        LongStream.range(0, logged.stream().filter(RoundContribution::contributes).count())
            .<RequestBody>mapToObj(
                i -> new RequestBody.InMemory(CheckpointFrames.read(in, FRAME + i), () -> {}))
            .toList());
  }

  /** Makes all changes so far durable. No client may be told of a change before this has run. */
  public void sync() {
    if (clientTable.hasChanged()) {
      appendRecord(null, out -> {});
    }
    journal.sync();
  }

  /** Replaces the log with a snapshot if the log has grown long. */
  public void compact() {
    if (journal.needsSnapshot()) {
      snapshot();
    }
  }

  private void snapshot() {
    journal.writeSnapshot(
        () -> {
          CheckpointWriter out =
              saveMetadata(ShardJournal.SNAPSHOT, true, true).put(RESTORED, lastRestoreId);
          identity.save(out);
          values.save(out);
          return out;
        });
    clientTable.clearChanges();
  }

  public void delete() {
    journal.delete();
    close();
  }

  public void close() {
    aggregator.close();
    values.close();
    kernels.close();
  }
}
