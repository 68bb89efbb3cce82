package io.gradwire.internal.membership;

import java.util.List;
import java.util.Optional;

/** Where a coordinator stores its newest view, so that it can be restarted. */
public interface ViewStore {
  /** Stores nothing, for a coordinator that ends with its job. */
  ViewStore NONE =
      new ViewStore() {
        @Override
        public Optional<Entry> read() {
          return Optional.empty();
        }

        @Override
        public void write(Entry entry) {}
      };

  /**
   * The stored state of a group. A group without members has ended.
   *
   * @param groups in the world's entry, the running sub-groups at every depth
   * @param partial whether more sub-groups may be running, because the world's view had to be
   *     recovered from its members
   */
  record Entry(
      AgreedGroupSettings groupConfig,
      MembershipView membershipView,
      List<Entry> groups,
      boolean partial) {
    public Entry(AgreedGroupSettings groupConfig, MembershipView membershipView) {
      this(groupConfig, membershipView, List.of(), false);
    }
  }

  Optional<Entry> read();

  /** Returns once the entry would survive a power cut. */
  void write(Entry entry);
}
