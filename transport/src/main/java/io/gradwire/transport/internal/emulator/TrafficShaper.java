package io.gradwire.transport.internal.emulator;

import io.gradwire.transport.internal.LinkProfile;
import io.gradwire.transport.internal.TimerClock;
import io.netty.buffer.ByteBuf;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.SplittableRandom;
import java.util.function.LongSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Emulates one direction of a worker's link, which its connections share round-robin in time slots
 * of a millisecond.
 *
 * <p>The sender's uplink releases a slice of bytes when its slot starts. The receiver's downlink
 * holds the slice until its slot there has ended, plus half the round trip. So a transfer pays once
 * for the slower of the two links, as on a packet-switched network. Slots are reserved on a virtual
 * clock: a late timer delays bytes, but does not lower the rate. Workers that share a link each
 * reserve their next slot when their last one has ended, so they alternate.
 */
public final class TrafficShaper {
  private static final double SLOT_NS = 1e6;
  private static final int MIN_SLICE_BYTES = 16;

  private final TimerClock clock;
  private final LinkSlotScheduler schedule;
  private final double nsPerByte;
  private final int sliceBytes;

  /**
   * The delay from the end of a slice's slot to its delivery; null to deliver when the slot starts.
   */
  private final @Nullable LongSupplier delayNs;

  private final Queue<QueuedStream> waiting = new ArrayDeque<>();
  private long freeAtNs;
  private boolean timerSet;

  private TrafficShaper(
      TimerClock clock,
      LinkSlotScheduler schedule,
      double bitsPerSecond,
      @Nullable LongSupplier delayNs) {
    this.schedule = schedule;
    this.clock = clock;
    this.delayNs = delayNs;
    nsPerByte = Byte.SIZE * 1e9 / bitsPerSecond;
    sliceBytes = (int) Math.max(MIN_SLICE_BYTES, SLOT_NS / nsPerByte);
    freeAtNs = clock.nowNs();
  }

  static TrafficShaper uplink(LinkProfile link, TimerClock clock, LinkSlotScheduler schedule) {
    return new TrafficShaper(clock, schedule, link.up(), null);
  }

  static TrafficShaper downlink(
      LinkProfile link, TimerClock clock, LinkSlotScheduler schedule, SplittableRandom random) {
    long roundTripNs = link.roundTrip().toNanos();
    long jitterNs = link.jitter().toNanos();
    return new TrafficShaper(
        clock,
        schedule,
        link.down(),
        () -> (roundTripNs + random.nextLong(-jitterNs, jitterNs + 1)) / 2);
  }

  public ShapedStream newStream(ShapedStream.Sink sink) {
    return new QueuedStream(sink);
  }

  private void serveWaiting() {
    long now = clock.nowNs();
    while (!waiting.isEmpty() && freeAtNs - now <= 0) {
      waiting.remove().sendSlice();
    }
    if (!waiting.isEmpty() && !timerSet) {
      timerSet = true;
      clock.schedule(
          freeAtNs - now,
          () -> {
            timerSet = false;
            serveWaiting();
          });
    }
  }

  private record Slice(List<ByteBuf> buffers, long dueNs) {}

  private final class QueuedStream implements ShapedStream {
    private final Sink sink;
    private final Queue<ByteBuf> queued = new ArrayDeque<>();
    private final Queue<Slice> inFlight = new ArrayDeque<>();
    private @Nullable Runnable whenEmpty;
    private boolean deliveryTimerSet;

    QueuedStream(Sink sink) {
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
      serveWaiting();
    }

    void sendSlice() {
      List<ByteBuf> buffers = new ArrayList<>();
      int takenBytes = 0;
      while (takenBytes < sliceBytes && !queued.isEmpty()) {
        int room = sliceBytes - takenBytes;
        ByteBuf head = queued.element();
        ByteBuf buffer =
            head.readableBytes() <= room ? queued.remove() : head.readRetainedSlice(room);
        takenBytes += buffer.readableBytes();
        buffers.add(buffer);
      }
      long slotNs = Math.round(takenBytes * nsPerByte);
      long startNs = schedule.reserve(freeAtNs, slotNs);
      freeAtNs = startNs + slotNs;
      inFlight.add(new Slice(buffers, delayNs == null ? startNs : freeAtNs + delayNs.getAsLong()));
      if (!queued.isEmpty()) {
        waiting.add(this);
      }
      deliver();
    }

    private void deliver() {
      long now = clock.nowNs();
      while (!inFlight.isEmpty() && inFlight.element().dueNs - now <= 0) {
        inFlight.remove().buffers.forEach(sink::accept);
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
    public void whenDrained(Runnable action) {
      whenEmpty = action;
      serveWaiting();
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
      inFlight.forEach(slice -> slice.buffers.forEach(ByteBuf::release));
      inFlight.clear();
      whenEmpty = null;
    }
  }
}
