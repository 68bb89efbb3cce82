package io.gradwire.transport.internal.wan;

import io.gradwire.transport.internal.Link;
import io.netty.buffer.ByteBuf;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.SplittableRandom;
import java.util.function.LongSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Emulates one direction of a worker's link, which its connections share round-robin in time slots of a millisecond.
 * <p>The sender's uplink releases a slice of bytes when its slot starts. The receiver's downlink holds the slice until its slot there has ended, plus half the round trip. So a transfer pays once for the slower of the two links, as on a packet-switched network. Slots are reserved on a virtual clock: a late timer delays bytes, but does not lower the rate. Workers that share a link each reserve their next slot when their last one has ended, so they alternate.
 */
public final class Shaper {
  private static final double TURN_NS = 1e6;
  private static final int MIN_SLICE_BYTES = 16;

  private final Clock clock;
  private final Timetable timetable;
  private final double nsPerByte;
  private final int sliceBytes;

  /** The delay from the end of a slice's slot to its delivery; null to deliver when the slot starts. */
  private final @Nullable LongSupplier delayNs;

  private final Queue<ShapedLane> waiting = new ArrayDeque<>();
  private long freeAtNs;
  private boolean timerSet;

  private Shaper(
      Clock clock, Timetable timetable, double bitsPerSecond, @Nullable LongSupplier delayNs) {
    this.timetable = timetable;
    this.clock = clock;
    this.delayNs = delayNs;
    nsPerByte = Byte.SIZE * 1e9 / bitsPerSecond;
    sliceBytes = (int) Math.max(MIN_SLICE_BYTES, TURN_NS / nsPerByte);
    freeAtNs = clock.nowNs();
  }

  static Shaper uplink(Link link, Clock clock, Timetable timetable) {
    return new Shaper(clock, timetable, link.up(), null);
  }

  static Shaper downlink(Link link, Clock clock, Timetable timetable, SplittableRandom random) {
    long roundTripNs = link.roundTrip().toNanos();
    long jitterNs = link.jitter().toNanos();
    return new Shaper(
        clock,
        timetable,
        link.down(),
        () -> (roundTripNs + random.nextLong(-jitterNs, jitterNs + 1)) / 2);
  }

  public Lane lane(Lane.Sink sink) {
    return new ShapedLane(sink);
  }

  private void serve() {
    long now = clock.nowNs();
    while (!waiting.isEmpty() && freeAtNs - now <= 0) {
      waiting.remove().takeTurn();
    }
    if (!waiting.isEmpty() && !timerSet) {
      timerSet = true;
      clock.schedule(
          freeAtNs - now,
          () -> {
            timerSet = false;
            serve();
          });
    }
  }

  private record Slice(List<ByteBuf> pieces, long dueNs) {}

  private final class ShapedLane implements Lane {
    private final Sink sink;
    private final Queue<ByteBuf> queued = new ArrayDeque<>();
    private final Queue<Slice> inFlight = new ArrayDeque<>();
    private @Nullable Runnable whenEmpty;
    private boolean deliveryTimerSet;

    ShapedLane(Sink sink) {
      this.sink = sink;
    }

    @Override
    public void push(ByteBuf bytes) {
      if (queued.isEmpty()) {
        long now = clock.nowNs();
        if (waiting.isEmpty() && freeAtNs - now < 0) {
          freeAtNs = now;
        }
        waiting.add(this);
      }
      queued.add(bytes);
    }

    @Override
    public void flush() {
      serve();
    }

    void takeTurn() {
      List<ByteBuf> pieces = new ArrayList<>();
      int taken = 0;
      while (taken < sliceBytes && !queued.isEmpty()) {
        int room = sliceBytes - taken;
        ByteBuf head = queued.element();
        ByteBuf piece =
            head.readableBytes() <= room ? queued.remove() : head.readRetainedSlice(room);
        taken += piece.readableBytes();
        pieces.add(piece);
      }
      long turnNs = Math.round(taken * nsPerByte);
      long startNs = timetable.book(freeAtNs, turnNs);
      freeAtNs = startNs + turnNs;
      inFlight.add(new Slice(pieces, delayNs == null ? startNs : freeAtNs + delayNs.getAsLong()));
      if (!queued.isEmpty()) {
        waiting.add(this);
      }
      deliver();
    }

    private void deliver() {
      long now = clock.nowNs();
      while (!inFlight.isEmpty() && inFlight.element().dueNs - now <= 0) {
        inFlight.remove().pieces.forEach(sink::accept);
        sink.flush();
      }
      if (!inFlight.isEmpty() && !deliveryTimerSet) {
        deliveryTimerSet = true;
        clock.schedule(
            inFlight.element().dueNs - now,
            () -> {
              deliveryTimerSet = false;
              deliver();
            });
      }
      runIfEmpty();
    }

    @Override
    public void afterAll(Runnable action) {
      whenEmpty = action;
      serve();
      runIfEmpty();
    }

    private void runIfEmpty() {
      Runnable action = whenEmpty;
      if (action != null && queued.isEmpty() && inFlight.isEmpty()) {
        whenEmpty = null;
        action.run();
      }
    }

    @Override
    public void discard() {
      waiting.remove(this);
      queued.forEach(ByteBuf::release);
      queued.clear();
      inFlight.forEach(slice -> slice.pieces.forEach(ByteBuf::release));
      inFlight.clear();
      whenEmpty = null;
    }
  }
}
