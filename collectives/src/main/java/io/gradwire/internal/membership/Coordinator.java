package io.gradwire.internal.membership;

import io.gradwire.internal.membership.Control.Verdict;
import io.gradwire.transport.internal.trust.Role;
import io.gradwire.transport.internal.trust.Trust;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * Admits workers and orders the views, of the world and of each sub-group by itself. A state
 * machine with no I/O, threads or clock.
 *
 * <p>It evicts a member only on the word of another, or when a new worker claims its rank. Its own
 * connections are no evidence: if it is cut off itself, training goes on without it.
 */
public final class Coordinator {
  /** How often {@link #tick} is to be called. */
  public static final long TICK_NS = 25_000_000;

  private static final int TICKS_PER_REVIEW = 10;

  /** A way to reach one worker. */
  public interface Client {
    void tell(Control message);

    /** Gives a last answer, and says goodbye. */
    void dismiss(Verdict verdict, String reason);

    /** Ends the connection without a goodbye, so that a worker which still uses it dials again. */
    void drop();
  }

  private final Ledger ledger;
  private final Chapter world;
  private final Subgroups subgroups;
  private final Map<Client, Chapter> chapters = new HashMap<>();
  private Trust trust = Trust.NONE;
  private long ticks;

  private Coordinator(Journal journal, @Nullable Terms terms) {
    ledger = new Ledger(journal);
    world =
        new Chapter(
            terms,
            this::write,
            rank -> true,
            worker -> trust.allowsRank(worker.key(), worker.rank()));
    subgroups = new Subgroups(world, ledger, worker -> trust.allows(worker.key(), Role.WORKER));
  }

  /** One that lives in rank 0. It writes to its journal, but never reads it. */
  public static Coordinator embedded(Terms terms, Journal journal) {
    return new Coordinator(journal, terms);
  }

  /** One that stands alone, and serves world after world. It resumes the one in its journal. */
  public static Coordinator separate(Journal journal) {
    Coordinator coordinator = new Coordinator(journal, null);
    journal.read().ifPresent(coordinator::resume);
    return coordinator;
  }

  private void resume(Journal.Entry entry) {
    ledger.resume(entry);
    world.succession.resume(entry);
    entry.groups().forEach(subgroups::resume);
  }

  private void write(Journal.Entry entry) {
    if (!world.isRunning() && world.register.seats(Seat.Role.WITNESS).isEmpty()) {
      ledger.complete();
    }
    subgroups.write(entry);
  }

  /** From now on only these keys keep or get places. */
  void trustOnly(Trust keys) {
    trust = keys;
  }

  /** A worker has connected. */
  public void applied(Client client, Control.Join join) {
    if (join.terms().isSubgroup()) {
      Chapter group = subgroups.applied(client, join);
      if (group != null) {
        chapters.put(client, group);
      }
    } else {
      chapters.put(client, world);
      world.applied(client, join);
    }
  }

  /** A worker could not be admitted. It may be the one that the world waits for. */
  public void turnedAway(String reason) {
    world.admission.turnedAway(reason);
  }

  /** A worker has spoken. */
  public void heard(Client client, Control message) {
    Chapter chapter = chapters.get(client);
    if (chapter != null) {
      chapter.heard(client, message);
    }
  }

  /** A client's connection has ended. That frees any place but a member's. */
  public void hungUp(Client client) {
    Chapter chapter = chapters.remove(client);
    if (chapter != null) {
      chapter.register.hungUp(client);
    }
  }

  /**
   * Lets {@link #TICK_NS} pass. Counting ticks, it does not blame its own pauses on the workers.
   */
  public void tick() {
    if (++ticks % TICKS_PER_REVIEW == 0) {
      world.review();
      subgroups.review();
    }
    world.tick();
    subgroups.tick();
  }

  /** From now on, tells those who come after the running world that the job has ended. */
  public void formNoMore() {
    world.admission.formNoMore();
  }

  public boolean hasEvicted(int rank) {
    return world.succession.hasEvicted(rank);
  }

  /** Whether a member may still need it. */
  public boolean isNeeded() {
    return world.register.isNeeded() || isNeededBySubgroups();
  }

  /** Whether a sub-group is forming, or is running and may need a new view. */
  public boolean isNeededBySubgroups() {
    return subgroups.areNeeded();
  }

  /** How many members of the world have a connection to it. */
  public long membersInTouch() {
    return world.register.seats(Seat.Role.MEMBER).stream()
        .filter(seat -> seat.client != null)
        .count();
  }

  /** The paths of the sub-groups that are forming or running. */
  public Set<String> subgroups() {
    return subgroups.paths();
  }

  public Control.Status status(String job) {
    return world.register.status(job);
  }
}
