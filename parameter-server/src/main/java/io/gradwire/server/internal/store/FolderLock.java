package io.gradwire.server.internal.store;

import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.channels.OverlappingFileLockException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;

/**
 * Keeps a second server out of a folder, whether in another process or in this one.
 *
 * <p>A process loses its lock on a file when it closes any channel to that file. So a server first
 * takes a shared lock on {@code guard}, which only this JVM's own table of locks can refuse, and
 * only the one that gets it ever opens {@code lock}.
 */
final class FolderLock implements AutoCloseable {
  private final FileChannel guard;
  private final FileChannel lock;

  FolderLock(Path folder) throws IOException {
    guard = hold(folder.resolve("guard"), true);
    try {
      lock = hold(folder.resolve("lock"), false);
    } catch (IOException e) {
      guard.close();
      throw e;
    }
  }

  private static FileChannel hold(Path file, boolean shared) throws IOException {
    FileChannel channel =
        FileChannel.open(
            file, StandardOpenOption.CREATE, StandardOpenOption.READ, StandardOpenOption.WRITE);
    try {
      if (!tryLock(channel, shared)) {
        throw new IOException(
            "another server keeps its state there; give each server a folder of its own");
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
