package io.gradwire.internal.watch;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import io.gradwire.transport.internal.Addresses;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A trace file that several processes append to. Each locks the file and writes its events over the
 * closing brackets, so the file is valid JSON between writes. A background thread writes, so no
 * call of a worker waits for the file.
 */
public final class TraceFile {
  private static final Logger LOG = LoggerFactory.getLogger(TraceFile.class);

  private static final String HEAD =
      "{\"traceEvents\":[\n"
          + "{\"ph\":\"M\",\"name\":\"gradwire\",\"pid\":0,\"tid\":0,\"args\":{\"version\":1}}";
  private static final String COMMA = ",\n";
  private static final String TAIL = "\n]}\n";

  /** About the largest trace that a browser can open. */
  private static final long MAX_BYTES = 1L << 30;

  private static final int MAX_PENDING_EVENTS = 100_000;
  private static final int MAX_EVENT_BYTES = 8192;
  private static final long PERIOD_MS = 500;
  private static final long LOCK_TIMEOUT_MS = 2000;

  /**
   * The files that this process has traced to. A second communicator must not erase the first one's
   * events.
   */
  private static final Set<Path> IN_USE = ConcurrentHashMap.newKeySet();

  private final Path path;
  private final BlockingQueue<String> pending = new LinkedBlockingQueue<>(MAX_PENDING_EVENTS);
  private final CountDownLatch closing = new CountDownLatch(1);
  private final Thread writer = new Thread(this::writeLoop, "gradwire-trace");
  private volatile boolean dropped;

  /** Truncates only if this process has not traced to the file before. */
  TraceFile(Path path, boolean truncate) {
    this.path = path;
    prepare(path, truncate && !IN_USE.contains(path.toAbsolutePath().normalize()));
    writer.setDaemon(true);
    writer.start();
  }

  /**
   * Creates an empty trace if the file does not exist, or if {@code truncate} is set.
   *
   * @throws IllegalArgumentException if the file cannot be written, or is not a trace
   */
  public static void prepare(Path path, boolean truncate) {
    try {
      Path folder = path.toAbsolutePath().getParent();
      if (folder != null && !Files.isDirectory(folder)) {
        Files.createDirectories(folder);
      }
      if (Files.exists(path) && !Files.isRegularFile(path)) {
        throw new IOException("it is not a plain file");
      }
      if (!write(path, truncate, List::of)) {
        LOG.warn("Another process keeps the trace {} locked", path);
      }
    } catch (IOException e) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "cannot write the trace %s (%s); name another file",
              path,
              Addresses.reason(e)),
          e);
    }
  }

  /** Call this before the first event. */
  void markInUse() {
    IN_USE.add(path.toAbsolutePath().normalize());
  }

  void add(String event) {
    if (!pending.offer(event)) {
      dropped = true;
    }
  }

  private void writeLoop() {
    try {
      boolean last = false;
      while (!last) {
        last = closing.await(PERIOD_MS, TimeUnit.MILLISECONDS);
        if (!pending.isEmpty()) {
          write(path, false, this::drain);
        }
      }
      if (dropped || !pending.isEmpty()) {
        LOG.warn("The trace {} lacks some events, which came faster than it was written", path);
      }
    } catch (IOException | InterruptedException e) {
      LOG.warn("Stopped writing the trace {}: {}", path, Addresses.reason(e));
    }
  }

  private List<String> drain() {
    List<String> events = new ArrayList<>();
    pending.drainTo(events);
    return events;
  }

  /**
   * Appends events, and returns false if the file could not be locked in time. It is synchronized
   * because a file lock belongs to the whole process.
   */
  private static synchronized boolean write(
      Path path, boolean truncate, Supplier<List<String>> events) throws IOException {
    try (RandomAccessFile file = new RandomAccessFile(path.toFile(), "rw")) {
      long deadlineNs = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(LOCK_TIMEOUT_MS);
      while (file.getChannel().tryLock() == null) {
        if (System.nanoTime() - deadlineNs > 0) {
          return false;
        }
        LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(5));
      }
      if (!HEAD.startsWith(read(file, 0, HEAD.length()))) {
        throw new IOException("it holds something other than a trace of gradwire");
      }
      long end = truncate || file.length() <= HEAD.length() ? 0 : endOfEvents(file);
      StringBuilder text = new StringBuilder(end == 0 ? HEAD : "");
      events.get().forEach(event -> text.append(COMMA).append(event));
      if (end + text.length() > MAX_BYTES) {
        throw new IOException("it has reached 1 GiB");
      }
      file.seek(end);
      file.write(text.append(TAIL).toString().getBytes(ISO_8859_1));
      file.setLength(file.getFilePointer());
      return true;
    }
  }

  /** Returns where to append. If a writer was killed, its unfinished event is overwritten. */
  private static long endOfEvents(RandomAccessFile file) throws IOException {
    long from = Math.max(0, file.length() - MAX_EVENT_BYTES);
    String last = read(file, from, MAX_EVENT_BYTES);
    int at = last.endsWith(TAIL) ? last.length() - TAIL.length() : last.lastIndexOf(COMMA);
    if (at < 0 && from > 0) {
      throw new IOException("its end is damaged");
    }
    return from + Math.max(0, at);
  }

  private static String read(RandomAccessFile file, long from, int maxBytes) throws IOException {
    byte[] bytes = new byte[(int) Math.min(maxBytes, file.length() - from)];
    file.seek(from);
    file.readFully(bytes);
    return new String(bytes, ISO_8859_1);
  }

  /** Writes the pending events, and stops the writer thread. */
  void close() {
    closing.countDown();
    boolean interrupted = Thread.interrupted();
    try {
      writer.join(2 * LOCK_TIMEOUT_MS);
    } catch (InterruptedException e) {
      interrupted = true;
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }
}
