package io.gradwire.internal.membership;

import java.util.List;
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

  /**
   * A group as it stands. One without members has ended.
   *
   * @param groups in the world's entry, the running sub-groups at every depth
   * @param partial whether more may be running, since the world's view had to be recollected
   */
  record Entry(Terms terms, Roster roster, List<Entry> groups, boolean partial) {
    public Entry(Terms terms, Roster roster) {
      this(terms, roster, List.of(), false);
    }
  }

  Optional<Entry> read();

  /** Returns once the entry would survive a power cut. */
  void write(Entry entry);
}
