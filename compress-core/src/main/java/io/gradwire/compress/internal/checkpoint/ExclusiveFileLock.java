package io.gradwire.compress.internal.checkpoint;

import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.channels.OverlappingFileLockException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;

/**
 * Marks a folder or a file as in use, to other processes and to this one, until it is closed or the
 * process ends.
 *
 * <p>A process loses its lock on a file when it closes any channel to that file. So a caller first
 * takes a shared lock on {@code guard}, which only this JVM's own table of locks can refuse, and
 * only the one that gets it ever opens {@code lock}.
 */
public final class ExclusiveFileLock implements AutoCloseable {
  /** Someone else has the lock. */
  public static final class HeldException extends IOException {
    private static final long serialVersionUID = 1;

    HeldException(Path file) {
      super(file + " is locked");
    }
  }

  private final FileChannel guard;
  private final FileChannel lock;

  /** Creates the two files if need be, and never waits. */
  public ExclusiveFileLock(Path guardFile, Path lockFile) throws IOException {
    guard = openAndLock(guardFile, true);
    try {
      lock = openAndLock(lockFile, false);
    } catch (IOException e) {
      guard.close();
      throw e;
    }
  }

  private static FileChannel openAndLock(Path file, boolean shared) throws IOException {
    FileChannel channel =
        FileChannel.open(
            file, StandardOpenOption.CREATE, StandardOpenOption.READ, StandardOpenOption.WRITE);
    try {
      if (!tryLock(channel, shared)) {
        throw new HeldException(file);
      }
      return channel;
    } catch (IOException e) {
      channel.close();
      throw e;
    }
  }

  private static boolean tryLock(FileChannel channel, boolean shared) throws IOException {
    try {
      return channel.tryLock(0, Long.MAX_VALUE, shared) != null;
    } catch (OverlappingFileLockException e) {
      return false;
    }
  }

  @Override
  public void close() throws IOException {
    try (guard) {
      lock.close();
    }
  }
}
