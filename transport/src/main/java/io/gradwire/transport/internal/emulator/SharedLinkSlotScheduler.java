package io.gradwire.transport.internal.emulator;

import static java.nio.file.StandardOpenOption.CREATE;
import static java.nio.file.StandardOpenOption.READ;
import static java.nio.file.StandardOpenOption.WRITE;

import io.gradwire.transport.internal.ErrorText;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.util.Locale;
import java.util.concurrent.TimeUnit;

/**
 * The schedule of an emulated link that several processes on one machine share, in a memory-mapped
 * file. Times come from the machine's monotonic clock. A reservation is one compare-and-set, so a
 * killed or frozen process never blocks the others.
 *
 * <pre>
 * | the uplink is free from, ns i64 | the downlink is free from, ns i64 |
 * </pre>
 */
final class SharedLinkSlotScheduler {
  private static final int BYTES = 2 * Long.BYTES;

  /**
   * Each process reserves only one slot ahead, so a time further ahead than this is left over from
   * before a reboot.
   */
  private static final long MAX_RESERVATION_AHEAD_NS = TimeUnit.MINUTES.toNanos(2);

  private static final VarHandle TIMES =
      MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.nativeOrder());

  private final ByteBuffer times;

  /** Creates the file if it does not exist. */
  SharedLinkSlotScheduler(Path path) {
    try (FileChannel file = FileChannel.open(path, CREATE, READ, WRITE)) {
      long size = file.size();
      if (size != 0 && size != BYTES) {
        throw new IOException("it holds something else");
      }
      times = file.map(FileChannel.MapMode.READ_WRITE, 0, BYTES);
    } catch (IOException e) {
      throw new UncheckedIOException(
          String.format(
              Locale.ROOT,
              "cannot share the emulated link through %s (%s); set GRADWIRE_LINK_FILE to a new file"
                  + " in a folder that exists",
              path,
              ErrorText.reason(e)),
          e);
    }
  }

  LinkSlotScheduler uplink() {
    return (earliestNs, durationNs) -> reserve(0, earliestNs, durationNs);
  }

  LinkSlotScheduler downlink() {
    return (earliestNs, durationNs) -> reserve(Long.BYTES, earliestNs, durationNs);
  }

  private long reserve(int offset, long earliestNs, long durationNs) {
    while (true) {
      long freeNs = (long) TIMES.getVolatile(times, offset);
      long waitNs = freeNs - earliestNs;
      long startNs = waitNs > 0 && waitNs < MAX_RESERVATION_AHEAD_NS ? freeNs : earliestNs;
      if (TIMES.compareAndSet(times, offset, freeNs, startNs + durationNs)) {
        return startNs;
      }
    }
  }
}
