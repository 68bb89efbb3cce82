package io.gradwire.internal.membership;

import java.util.Optional;

/** Where a coordinator keeps its newest view, so that it can be restarted. */
public interface Journal {
  /** Keeps nothing, for a coordinator that ends with its job. */
  Journal NONE =
      new Journal() {
        @Override
        public Optional<Entry> read() {
          return Optional.empty();
        }

        @Override
        public void write(Entry entry) {}
      };

  /** A group as it stands. One without members has ended. */
  record Entry(Terms terms, Roster roster) {}

  Optional<Entry> read();

  /** Returns once the entry would survive a power cut. */
  void write(Entry entry);
}
