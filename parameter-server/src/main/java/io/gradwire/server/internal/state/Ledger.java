package io.gradwire.server.internal.state;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.codec.CorruptTermException;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.settings.Servers;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.server.internal.store.Frames;
import io.gradwire.server.internal.store.Journal;
import io.gradwire.server.internal.store.Upload;
import io.gradwire.server.internal.terms.Declaration;
import io.gradwire.server.internal.terms.Range;
import io.gradwire.server.internal.wire.Verdict;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.Consumer;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;

/** The durable state of one server's range of one tensor: its values and its client table. Each change is one journal record, which also holds the rows of the clients whose pushes it applies. So a push and the record that it was applied survive a crash together or not at all. */
public final class Ledger {
  /** The format version of snapshots and records. */
  private static final int FORMAT = 1;

  /** A round with more frames than this is logged as their sum. */
  private static final int MAX_LOGGED = 256;

  private static final String SERIAL = Journal.SERIAL;
  private static final String VERDICT = "ledger/verdict";
  private static final String VERDICTS = "ledger/verdicts";
  private static final String RESTORED = "ledger/restored";
  private static final String PASSES = "update/passes";
  private static final String RATE = "update/rate";
  private static final String SCALE = "update/scale";
  private static final String OFFERS = "update/offers";
  private static final String MEAN = "update/mean";
  private static final String FRAME = "update/frame/";
  private static final byte[] NO_VERDICT = new byte[0];

  /**
   * Identifies one range of one tensor.
   * @param life distinguishes the tensor from an earlier one with the same name, and is the same on all its servers
   */
  public record Title(String name, int index, int count, long life, Declaration declaration) {
    public Range range() {
      return Range.of(declaration.layout(), index, count);
    }

    void save(Contents out) {
      out.put("title/format", FORMAT)
          .put("title/name", name)
          .put("title/index", index)
          .put("title/count", count)
          .put("title/life", life)
          .put("title/declaration", declaration.encode());
    }

    static Title read(Checkpoint in) {
      if (in.number("title/format") != FORMAT) {
        throw in.refusal(
            String.format(
                Locale.ROOT,
                "it has the server's format %d, and this gradwire reads format %d; upgrade"
                    + " gradwire",
                in.number("title/format"),
                FORMAT));
      }
      long index = in.number("title/index");
      long count = in.number("title/count");
      if (index < 0 || index >= count || count > Servers.MAX_COUNT) {
        throw new IllegalArgumentException("it is for server " + index + " of " + count);
      }
      return new Title(
          in.text("title/name"),
          (int) index,
          (int) count,
          in.number("title/life"),
          Declaration.decode(in.bytes("title/declaration")));
    }
  }

  private final Title title;
  private final Range range;
  private final Journal journal;
  private final Kernels kernels;
  private final Intake intake;
  private final Values values;
  private final Roll roll;
  private long serial;
  private long verdicts;
  private long restored = -1;
  private byte[] verdict = NO_VERDICT;
  private List<Offer> offers = List.of();
  private List<Upload> frames = List.of();

  /** Creates a shard of zeros, which becomes durable at the first {@link #assign}. */
  public Ledger(Title title, Journal journal, KernelChoice choice, int maxRows) {
    this.title = title;
    this.journal = journal;
    range = title.range();
    kernels = choice.open();
    intake = new Intake(title.declaration, range, kernels, choice);
    values = new Values(title.declaration, range, kernels, choice);
    roll = new Roll(maxRows);
  }

  /** Recovers a shard from its journal. {@code admit} may throw to refuse the tensor before its memory is allocated. */
  public static Ledger recover(
      Journal journal, KernelChoice choice, int maxRows, Consumer<Title> admit) {
    List<Ledger> made = new ArrayList<>();
    Consumer<Checkpoint> load =
        in -> {
          Title title = Title.read(in);
          admit.accept(title);
          made.add(new Ledger(title, journal, choice, maxRows));
          made.get(0).values.load(in);
          made.get(0).loadBooks(in);
        };
    try {
      return journal.replay(
          in -> {
            distrusting(in, load);
            return made.get(0);
          },
          (ledger, in) -> distrusting(in, ledger::redo));
    } catch (RuntimeException | Error e) {
      made.forEach(Ledger::close);
      throw e;
    }
  }

  /** Runs a reader, and reports its errors as an unusable checkpoint. A valid checksum does not prove that the entries make sense, or that their codec is installed. */
  private static void distrusting(Checkpoint in, Consumer<Checkpoint> reader) {
    try {
      reader.accept(in);
    } catch (CheckpointException e) {
      throw e;
    } catch (IllegalArgumentException | MalformedException | CorruptTermException e) {
      throw in.refusal(
          "the server cannot use it ("
              + e.getMessage()
              + "); start with the gradwire and codecs that wrote it, or restore it from a copy");
    }
  }

  public Title title() {
    return title;
  }

  public Range range() {
    return range;
  }

  public Values values() {
    return values;
  }

  public Roll roll() {
    return roll;
  }

  public long maxPushBytes() {
    return intake.maxFrameBytes();
  }

  /** The number that the next round summary will have. */
  public long nextVerdict() {
    return verdicts + 1;
  }

  /** Returns an encoded summary, or null unless it is the latest. Older ones are not needed, since no later round can complete without the members of the latest. */
  public byte @Nullable [] verdict(long number) {
    return number > 0 && number == verdicts ? verdict : null;
  }

  /** Sets the values and writes a snapshot; see {@link Values#assign}. The first call produces version 0. */
  public void assign(Frame bytes, long updates, boolean first) {
    values.assign(bytes, updates);
    if (!first) {
      values.supersede();
    }
    snapshot();
  }

  /** Overwrites the values, unless a restore with this ID or a higher one has already done so. */
  public void restore(Frame bytes, long updates, long occasion) {
    // Invariant: an overwrite that arrives late is ignored.
    if (occasion > restored) {
      restored = occasion;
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
   * Sums the frames of the contributing pushes for the {@link #update} that follows. Changes nothing else.
   * @return whether the sum can be applied
   * @throws CorruptTermException if a frame is corrupt; it gives the frame's index
   */
  public boolean combine(List<Offer> theirOffers, List<Upload> theirFrames) {
    offers = theirOffers;
    frames = theirFrames;
    return intake.combine(offers, frames);
  }

  /** Applies the result of {@link #combine} as a new version. The caller must already have updated the clients' rows. */
  public void update(float rate, float scale, @Nullable Verdict who) {
    record(
        who,
        out -> {
          out.put(RATE, Float.floatToIntBits(rate)).put(SCALE, Float.floatToIntBits(scale));
          if (frames.size() > MAX_LOGGED
              || frames.stream().mapToLong(Frame::size).sum() > range.bytes()) {
            out.put(MEAN, intake.mean());
            return;
          }
          out.put(
              OFFERS,
              Fields.encode(bytes -> Fields.writeList(bytes, offers, offer -> offer.write(bytes))));
          for (int i = 0; i < frames.size(); i++) {
            Frames.put(out, FRAME + i, frames.get(i));
          }
        });
    values.update(intake.mean(), rate, scale, verdict);
    frames = List.of();
  }

  /** Records a round without contributors, as a new version with the same values. */
  public void pass(Verdict who) {
    record(who, out -> out.put(PASSES, 1));
    values.pass(verdict);
  }

  /** Records the summary of a barrier, which creates no version. */
  public void meet(Verdict who) {
    record(who, out -> {});
  }

  private void record(@Nullable Verdict who, Consumer<Contents> change) {
    serial++;
    if (who != null) {
      verdicts++;
      verdict = who.encode();
    }
    journal.append(
        () -> {
          Contents out = books(Journal.RECORD, false, who != null);
          change.accept(out);
          return out;
        });
    roll.settle();
  }

  private Contents books(String kind, boolean allRows, boolean withVerdict) {
    Contents out = new Contents(kind).put(SERIAL, serial).put(VERDICTS, verdicts);
    roll.save(out, allRows);
    return withVerdict ? out.put(VERDICT, verdict) : out;
  }

  private void loadBooks(Checkpoint in) {
    serial = in.number(SERIAL);
    verdicts = in.number(VERDICTS);
    restored = in.has(RESTORED) ? in.number(RESTORED) : restored;
    verdict = in.has(VERDICT) ? in.bytes(VERDICT) : verdict;
    roll.load(in);
  }

  private void redo(Checkpoint in) {
    if (in.number(SERIAL) <= serial) {
      return;
    }
    if (in.number(SERIAL) != serial + 1) {
      throw in.refusal(
          "it does not follow the snapshot; restore the snapshot and the log from the same copy");
    }
    loadBooks(in);
    if (in.has(PASSES)) {
      values.pass(verdict);
    } else if (in.has(RATE)) {
      recombine(in);
      values.update(
          intake.mean(),
          Float.intBitsToFloat((int) in.number(RATE)),
          Float.intBitsToFloat((int) in.number(SCALE)),
          verdict);
    }
  }

  private void recombine(Checkpoint in) {
    if (in.has(MEAN)) {
      in.read(MEAN, intake.mean());
      return;
    }
    Fields saved = Fields.of(in.bytes(OFFERS));
    List<Offer> logged = saved.list(() -> Offer.read(saved));
    intake.combine(
        logged,
        LongStream.range(0, logged.stream().filter(Offer::contributes).count())
            .<Upload>mapToObj(i -> new Upload.InMemory(Frames.read(in, FRAME + i), () -> {}))
            .toList());
  }

  /** Makes all changes so far durable. No client may be told of a change before this has run. */
  public void sync() {
    if (roll.hasChanged()) {
      record(null, out -> {});
    }
    journal.sync();
  }

  /** Replaces the log with a snapshot if the log has grown long. */
  public void compact() {
    if (journal.isLong()) {
      snapshot();
    }
  }

  private void snapshot() {
    journal.snapshot(
        () -> {
          Contents out = books(Journal.SNAPSHOT, true, true).put(RESTORED, restored);
          title.save(out);
          values.save(out);
          return out;
        });
    roll.settle();
  }

  public void delete() {
    journal.delete();
    close();
  }

  public void close() {
    intake.close();
    values.close();
    kernels.close();
  }
}
