package io.gradwire.server.internal.store;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.internal.frame.PagedFrame;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Locale;
import java.util.NavigableMap;
import java.util.TreeMap;

/** Provides storage for request bodies until they are used: memory up to a budget, and temporary files beyond it. So no client waits for space that a slow client holds. Not thread-safe. */
public final class Spool {
  /** The fixed part of a frame's memory overhead; see {@link #cost}. */
  private static final int SLACK_BYTES = 4096;

  /** Thrown when neither memory nor files have room for a body. The message is worded to follow "the server". */
  public static final class FullException extends RuntimeException {
    private FullException(String phrase) {
      super(phrase);
    }
  }

  private final long budgetBytes;
  private final long maxFileBytes;
  private final Path folder;

  /** Free frames for reuse, by capacity. */
  private final NavigableMap<Long, Deque<PagedFrame>> spare = new TreeMap<>();

  private long spareBytes;
  private long usedBytes;

  private long fileBytes;

  public Spool(long budgetBytes, long maxFileBytes, Path folder) {
    this.maxFileBytes = maxFileBytes;
    this.budgetBytes = budgetBytes;
    this.folder = folder;
  }

  /** Estimates the memory of a frame with this capacity. */
  public static long cost(long bytes) {
    return bytes + bytes / 8 + SLACK_BYTES;
  }

  /**
   * Allocates a body.
   * @throws FullException if the files are at their limit too
   * @throws UncheckedIOException if a file is needed and cannot be created
   */
  public Upload open(long size) {
    // Round up by at most a sixteenth, so that frames of slightly varying sizes can be reused.
    long step = Math.max(1, Long.highestOneBit(size) / 16);
    long room = (size + step - 1) / step * step;
    long cost = cost(room);
    if (usedBytes + cost > budgetBytes && size > SLACK_BYTES) {
      return inFile(size);
    }
    PagedFrame frame = spare.containsKey(room) ? take(room) : new PagedFrame();
    usedBytes += cost;
    while (usedBytes + spareBytes > budgetBytes && !spare.isEmpty()) {
      take(spare.lastKey());
    }
    frame.resizeKeepingRoom(room);
    frame.truncate(size);
    return new Upload.InMemory(
        frame,
        () -> {
          usedBytes -= cost;
          spareBytes += cost;
          spare.computeIfAbsent(room, unused -> new ArrayDeque<>()).push(frame);
        });
  }

  private Upload inFile(long size) {
    if (size > maxFileBytes - fileBytes) {
      throw new FullException(
          String.format(
              Locale.ROOT,
              "has no room for %d more bytes of requests: its buffer is full, and files in %s hold"
                  + " %d of their limit of %d; compress the pushes, use more servers, or raise its"
                  + " --buffer-bytes",
              size,
              folder,
              fileBytes,
              maxFileBytes));
    }
    Upload upload = new Upload.InFile(folder, size, () -> fileBytes -= size);
    fileBytes += size;
    return upload;
  }

  private PagedFrame take(long room) {
    Deque<PagedFrame> alike = requireNonNull(spare.get(room));
    if (alike.size() == 1) {
      spare.remove(room);
    }
    spareBytes -= cost(room);
    return alike.pop();
  }
}
