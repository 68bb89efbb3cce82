package io.gradwire.internal.membership;

import io.gradwire.internal.membership.Control.Verdict;
import io.gradwire.transport.internal.trust.Role;
import io.gradwire.transport.internal.trust.Trust;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * Admits workers and issues the views of the world and, independently, of each sub-group. It is a state machine with no I/O, threads or clock, which {@link CoordinatorServer} and the simulation run.
 * <p>It evicts a member only when another member reports it, or when a new worker claims its rank. Losing its own connection to a member is not enough: if the coordinator is the one cut off, training continues without it.
 */
public final class Coordinator {
  /** How often {@link #tick} must be called. */
  public static final long TICK_NS = 25_000_000;

  private static final int TICKS_PER_REVIEW = 10;

  /** The coordinator's connection to one worker. */
  public interface Client {
    void tell(Control message);

    /** Sends a final reply, and closes the connection gracefully. */
    void dismiss(Verdict verdict, String reason);

    /** Aborts the connection, so that a worker that still uses it dials again. */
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

  /** Creates a coordinator that runs in rank 0. It writes to its store, but never reads it. */
  public static Coordinator embedded(Terms terms, Journal journal) {
    return new Coordinator(journal, terms);
  }

  /** Creates a separate coordinator, which serves one job after another. It resumes the job in its store. */
  public static Coordinator separate(Journal journal) {
    Coordinator coordinator = new Coordinator(journal, null);
    // Invariant: a restarted coordinator resumes from its stored view.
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

  /** From now on, only workers with these keys keep or get ranks. */
  void trustOnly(Trust keys) {
    trust = keys;
  }

  /** Handles a worker's request to join. */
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

  /** Records that a worker was rejected. It may be the one that the world is waiting for. */
  public void turnedAway(String reason) {
    world.admission.turnedAway(reason);
  }

  public void heard(Client client, Control message) {
    Chapter chapter = chapters.get(client);
    if (chapter != null) {
      chapter.heard(client, message);
    }
  }

  /** Handles the end of a worker's connection. That frees its rank unless it is in the view. */
  public void hungUp(Client client) {
    Chapter chapter = chapters.remove(client);
    if (chapter != null) {
      chapter.register.hungUp(client);
    }
  }

  /** Advances time by {@link #TICK_NS}. Time is counted in ticks, so that a pause of the coordinator never makes a worker time out. */
  public void tick() {
    if (++ticks % TICKS_PER_REVIEW == 0) {
      world.review();
      subgroups.review();
    }
    world.tick();
    subgroups.tick();
  }

  /** From now on, workers that come after the running world are told that the job has ended. */
  public void formNoMore() {
    world.admission.formNoMore();
  }

  public boolean hasEvicted(int rank) {
    return world.succession.hasEvicted(rank);
  }

  /** Whether a member may still need this coordinator. */
  public boolean isNeeded() {
    return world.register.isNeeded() || isNeededBySubgroups();
  }

  /** Whether a sub-group is forming, or is running and may need a new view. */
  public boolean isNeededBySubgroups() {
    return subgroups.areNeeded();
  }

  /** Returns how many members of the world are connected to this coordinator. */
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
