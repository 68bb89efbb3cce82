package io.gradwire.internal.call;

import io.gradwire.compress.Frame;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.FrameExchange;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.exchange.Operation;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.settings.Settings;
import java.util.Objects;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.function.UnaryOperator;

/** An all-gather of one small byte array from each member, which also checks that the members agree on a signature. It returns the arrays by rank. */
public final class Gathering implements Collective<SortedMap<Integer, byte[]>> {
  private static final int MAX_NOTE_BYTES = 1 << 16;

  private final Call door;
  private final UnaryOperator<Call> more;
  private final Frame note;

  /** {@code extraFacts} adds the facts that change from call to call. It is applied after this worker has caught up. */
  public Gathering(Call door, UnaryOperator<Call> more, byte[] note) {
    Objects.checkIndex(note.length, MAX_NOTE_BYTES + 1);
    this.door = door;
    this.more = more;
    this.note = Frame.of(note);
  }

  @Override
  public Call door() {
    return door;
  }

  @Override
  public Operation prepare(boolean stale) {
    return new Operation(
        more.apply(door),
        door,
        null,
        stale ? Offer.STALE : Offer.plain(note.size()),
        (long) Settings.MAX_SIZE * MAX_NOTE_BYTES,
        (seating, round, shelf) ->
            new FrameExchange(seating.self(), seating.members(), shelf, note, MAX_NOTE_BYTES));
  }

  @Override
  public SortedMap<Integer, byte[]> finish(Result result, long bytesSent) {
    SortedMap<Integer, byte[]> notes = new TreeMap<>();
    result.frames().forEach((rank, frame) -> notes.put(rank, frame.toByteArray()));
    return notes;
  }
}
