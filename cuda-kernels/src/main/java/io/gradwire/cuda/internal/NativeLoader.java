package io.gradwire.cuda.internal;

import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.channels.OverlappingFileLockException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.regex.Pattern;

/** Loads JCuda's native libraries, and extracts the root cause when that fails. */
final class NativeLoader {
  private static final long LOCK_WAIT_NS = TimeUnit.SECONDS.toNanos(10);
  private static final long POLL_NS = TimeUnit.MILLISECONDS.toNanos(5);
  private static final Pattern CAUSE = Pattern.compile("(?m)^[\\w.]+(?:Error|Exception): (.+)$");

  private NativeLoader() {}

  /**
   * Initializes a JCuda class, which loads its native library. JCuda unpacks the library to a fixed
   * path without locking, so a file lock keeps processes from doing that at the same time.
   *
   * @return the reason if it cannot be loaded, and otherwise empty
   */
  static synchronized Optional<String> load(String className) {
    Path lock = Path.of(System.getProperty("java.io.tmpdir"), "gradwire-jcuda.lock");
    try (FileChannel channel =
        FileChannel.open(lock, StandardOpenOption.CREATE, StandardOpenOption.WRITE)) {
      long startNs = System.nanoTime();
      while (channel.tryLock() == null && System.nanoTime() - startNs < LOCK_WAIT_NS) {
        LockSupport.parkNanos(POLL_NS);
      }
      return initialize(className);
    } catch (IOException | OverlappingFileLockException lockUnavailable) {
      return initialize(className);
    }
  }

  private static Optional<String> initialize(String className) {
    try {
      Class.forName(className, true, NativeLoader.class.getClassLoader());
      return Optional.empty();
    } catch (ClassNotFoundException e) {
      return Optional.of(className + " is not on the class path");
    } catch (LinkageError e) {
      return Optional.of(reason(e));
    }
  }

  /**
   * JCuda's message holds a stack trace for each location that it tried, and only the last one
   * matters.
   */
  private static String reason(LinkageError error) {
    String message = String.valueOf(error.getMessage());
    return CAUSE
        .matcher(message)
        .results()
        .reduce((first, last) -> last)
        .map(match -> match.group(1))
        .orElse(message)
        .strip();
  }
}
