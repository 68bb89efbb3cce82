package io.gradwire.server.internal.store;

import java.io.UncheckedIOException;
import java.util.List;

/** The persistent storage of a server, with one {@link Journal} for each tensor. Its methods, and those of its journals, throw {@link UncheckedIOException} if the disk fails. */
public interface Store extends AutoCloseable {
  /** Stores nothing, for a server without a state folder. */
  Store NONE =
      new Store() {
        @Override
        public List<Journal> journals() {
          return List.of();
        }

        @Override
        public Journal create(String name) {
          return Journal.NONE;
        }

        @Override
        public void close() {}
      };

  /** The journals that an earlier server left. The caller must replay each. */
  List<Journal> journals();

  /** Creates the journal of a new tensor. The tensor exists on disk from its first snapshot on. */
  Journal create(String name);

  @Override
  void close();
}
