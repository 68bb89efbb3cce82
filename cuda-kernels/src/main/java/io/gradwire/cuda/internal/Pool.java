package io.gradwire.cuda.internal;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Iterator;

/** Scratch memory on a device, kept from pass to pass: allocating and freeing both stall it. */
final class Pool {
  private static final long LEAST_BYTES = 4096;

  private final DeviceHeap heap;
  private final long maxIdleBytes;

  /** The one that has waited longest is first. */
  private final Deque<DeviceHeap.Block> idle = new ArrayDeque<>();

  private long idleBytes;

  /** One that keeps nothing allocates exact sizes, so that a checker sees any access past them. */
  Pool(DeviceHeap heap, long maxIdleBytes) {
    this.heap = heap;
    this.maxIdleBytes = maxIdleBytes;
  }

  /** Sizes come in eighths of an octave, so that needs which wander allocate nothing. */
  DeviceHeap.Block take(long bytes) {
    long unit = maxIdleBytes == 0 ? 1 : Math.max(LEAST_BYTES, Long.highestOneBit(bytes) / 8);
    long size = Math.max(1, (bytes + unit - 1) / unit) * unit;
    for (Iterator<DeviceHeap.Block> blocks = idle.descendingIterator(); blocks.hasNext(); ) {
      DeviceHeap.Block block = blocks.next();
      if (block.bytes >= size && block.bytes <= 2 * size) {
        blocks.remove();
        idleBytes -= block.bytes;
        return block;
      }
    }
    return heap.allocate(size, this::empty);
  }

  /** Takes back a block that the device no longer uses. */
  void give(DeviceHeap.Block block) {
    idle.add(block);
    idleBytes += block.bytes;
    shrinkTo(maxIdleBytes);
  }

  void empty() {
    shrinkTo(0);
  }

  private void shrinkTo(long bytes) {
    while (idleBytes > bytes) {
      DeviceHeap.Block oldest = idle.remove();
      idleBytes -= oldest.bytes;
      oldest.free();
    }
  }
}
