package io.gradwire.server.internal.store;

import java.io.UncheckedIOException;
import java.util.List;

/**
 * Where a server's tensors outlast it. Its methods and its journals' throw {@link
 * UncheckedIOException} if the disk fails.
 */
public interface Store extends AutoCloseable {
  /** Keeps nothing. */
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

  /** Those of the tensors that an earlier server left, each of which is to be replayed. */
  List<Journal> journals();

  /** The journal of a new tensor, which exists from its first snapshot on. */
  Journal create(String name);

  @Override
  void close();
}
