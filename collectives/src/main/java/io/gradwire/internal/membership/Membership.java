package io.gradwire.internal.membership;

import io.gradwire.GradwireException;
import java.util.function.Supplier;

/**
 * One incarnation's dealings with the authority on who is in the group. Another service could stand
 * behind it. Nothing here blocks, and what is said is said again after a lost connection.
 */
public interface Membership {
  /** Makes one for each incarnation. */
  interface Authority {
    /** Applies. A founder may start a group, and any other worker only joins a running one. */
    Membership apply(Applicant self, boolean founder, Listener listener);
  }

  /** Hears the authority's decisions. */
  interface Listener {
    /** The newest view and its lobby, of which one holds this worker. Views only go up. */
    void admitted(Roster roster, Control.Lobby lobby);

    /** This incarnation is over. */
    void evicted(String reason);
  }

  /**
   * Keeps in touch.
   *
   * @throws GradwireException if the worker has been refused
   */
  void tick(Supplier<Control.Progress> progress);

  void report(Control.Links links);

  /** Asks for a view that holds this worker. */
  void enter();

  /** Gives up this worker's place. If it lingers, it stays in the lobby until {@link #close}. */
  void leave(boolean lingers);

  boolean isReachable();

  /** Whether the authority has died or been silent for the peer timeout, and is not back. */
  boolean isDown();

  /** What there is to say about a wait: a clause that names who is missing. */
  String status();

  /** Describes a worker that was turned away while the group was forming, or is empty. */
  String trouble();

  void close();
}
