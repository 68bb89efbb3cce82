package io.gradwire.server.internal.store;

import java.io.UncheckedIOException;
import java.util.List;

/**
 * The persistent storage of a server, with one {@link ServerShardJournal} for each tensor. Its
 * methods, and those of its journals, throw {@link UncheckedIOException} if the disk fails.
 */
public interface ServerStorage extends AutoCloseable {
  /** The journals that an earlier server left. The caller must replay each. */
  List<ServerShardJournal> journals();

  /** Creates the journal of a new tensor. The tensor exists on disk from its first snapshot on. */
  ServerShardJournal create(String name);

  @Override
  void close();
}
