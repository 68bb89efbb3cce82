package io.gradwire.cuda.internal;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Iterator;

/** Reuses scratch memory between passes, because both allocating and freeing stall the device. */
final class DeviceScratchPool {
  private static final long MIN_GRANULARITY_BYTES = 4096;

  private final DeviceAllocationTracker heap;
  private final long maxIdleBytes;

  /** Least recently used first. */
  private final Deque<DeviceAllocationTracker.Block> idle = new ArrayDeque<>();

  private long idleBytes;

  /**
   * With a limit of 0 the pool allocates exact sizes, so that a memory checker sees every
   * out-of-bounds access.
   */
  DeviceScratchPool(DeviceAllocationTracker heap, long maxIdleBytes) {
    this.heap = heap;
    this.maxIdleBytes = maxIdleBytes;
  }

  /**
   * Rounds sizes up to one of eight steps per power of two, so that slightly varying requests reuse
   * a block.
   */
  DeviceAllocationTracker.Block acquire(long bytes) {
    long granularity =
        maxIdleBytes == 0 ? 1 : Math.max(MIN_GRANULARITY_BYTES, Long.highestOneBit(bytes) / 8);
    long size = Math.max(1, (bytes + granularity - 1) / granularity) * granularity;
    for (Iterator<DeviceAllocationTracker.Block> blocks = idle.descendingIterator();
        blocks.hasNext(); ) {
      DeviceAllocationTracker.Block block = blocks.next();
      if (block.bytes >= size && block.bytes <= 2 * size) {
        blocks.remove();
        idleBytes -= block.bytes;
        return block;
      }
    }
    return heap.allocate(size, this::clear);
  }

  /** Returns a block to the pool. The device must have finished using it. */
  void release(DeviceAllocationTracker.Block block) {
    idle.add(block);
    idleBytes += block.bytes;
    shrinkTo(maxIdleBytes);
  }

  void clear() {
    shrinkTo(0);
  }

  private void shrinkTo(long bytes) {
    while (idleBytes > bytes) {
      DeviceAllocationTracker.Block oldest = idle.remove();
      idleBytes -= oldest.bytes;
      oldest.free();
    }
  }
}
