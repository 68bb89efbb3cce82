package io.gradwire.internal.telemetry;

import static java.nio.charset.StandardCharsets.US_ASCII;
import static java.nio.file.StandardOpenOption.APPEND;

import io.gradwire.transport.internal.ErrorText;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.channels.Channels;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A trace in Chrome's JSON array format, which needs no closing bracket, so that all ranks simply
 * append to one file. A background thread writes, so no call of a worker waits for the file.
 */
public final class TraceFile {
  private static final Logger LOG = LoggerFactory.getLogger(TraceFile.class);

  /** The first event, which marks a file as ours. */
  private static final String MARKER = "{\"ph\":\"M\",\"name\":\"gradwire\"";

  private static final String HEAD =
      "[\n" + MARKER + ",\"pid\":0,\"tid\":0,\"args\":{\"version\":2}}";

  /** About the largest trace that a browser can open. */
  private static final long MAX_BYTES = 1L << 30;

  private static final int MAX_PENDING_EVENTS = 100_000;
  private static final long PERIOD_MS = 500;
  private static final long CLOSE_TIMEOUT_MS = 4000;

  /** A file that was last written before this time holds no events of this process. */
  @SuppressWarnings("TimeInStaticInitializer")
  private static final Instant LOAD_TIME = Instant.now();

  private final Path path;
  private final BlockingQueue<String> pending = new LinkedBlockingQueue<>(MAX_PENDING_EVENTS);
  private final CountDownLatch closing = new CountDownLatch(1);
  private final Thread writer = new Thread(this::writeLoop, "gradwire-trace");
  private volatile boolean dropped;

  TraceFile(Path path, boolean eraseEarlierRun) {
    this.path = path;
    prepare(path, eraseEarlierRun);
    writer.setDaemon(true);
    writer.start();
  }

  /**
   * Creates an empty trace if there is none. Ranks may do this at the same time, since they all
   * write the same bytes to the same place.
   *
   * @param eraseEarlierRun whether to empty a trace that an earlier process has left
   * @throws IllegalArgumentException if the file cannot be written, or is not a trace
   */
  public static void prepare(Path path, boolean eraseEarlierRun) {
    try {
      Path folder = path.toAbsolutePath().getParent();
      if (folder != null && !Files.isDirectory(folder)) {
        Files.createDirectories(folder);
      }
      if (Files.exists(path) && !Files.isRegularFile(path)) {
        throw new IOException("it is not a plain file");
      }
      try (RandomAccessFile file = new RandomAccessFile(path.toFile(), "rw")) {
        if (eraseEarlierRun
            && readHead(file).contains(MARKER)
            && Files.getLastModifiedTime(path).toInstant().isBefore(LOAD_TIME)) {
          file.setLength(0);
        }
        String head = readHead(file);
        if (!HEAD.startsWith(head)) {
          throw new IOException("it holds something other than a trace of this gradwire version");
        }
        file.write(HEAD.substring(head.length()).getBytes(US_ASCII));
      }
    } catch (IOException e) {
      throw new IllegalArgumentException(
          "cannot write the trace " + path + " (" + ErrorText.reason(e) + "); name another file",
          e);
    }
  }

  private static String readHead(RandomAccessFile file) throws IOException {
    byte[] bytes = new byte[HEAD.length()];
    file.seek(0);
    return new String(bytes, 0, Math.max(0, file.read(bytes)), US_ASCII);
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
        List<String> events = new ArrayList<>();
        if (pending.drainTo(events) > 0) {
          append(path, ",\n" + String.join(",\n", events));
        }
      }
      if (dropped) {
        LOG.warn("The trace {} lacks some events, which came faster than it was written", path);
      }
    } catch (IOException | InterruptedException e) {
      LOG.warn("Stopped writing the trace {}: {}", path, ErrorText.reason(e));
    }
  }

  /**
   * Locks the file, because appends from several machines are not atomic on NFS. It is synchronized
   * because a file lock belongs to the whole process.
   */
  private static synchronized void append(Path path, String text) throws IOException {
    try (FileChannel file = FileChannel.open(path, APPEND)) {
      file.lock();
      if (file.size() + text.length() > MAX_BYTES) {
        throw new IOException("it has reached 1 GiB");
      }
      Channels.newOutputStream(file).write(text.getBytes(US_ASCII));
    }
  }

  /** Writes the pending events, and stops the writer thread. */
  void close() {
    closing.countDown();
    boolean interrupted = Thread.interrupted();
    try {
      writer.join(CLOSE_TIMEOUT_MS);
    } catch (InterruptedException e) {
      interrupted = true;
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }
}
