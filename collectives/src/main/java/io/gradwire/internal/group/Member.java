package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.View;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.call.Caller;
import io.gradwire.internal.call.Collective;
import io.gradwire.internal.call.Gathering;
import io.gradwire.internal.call.Reductions;
import io.gradwire.internal.call.Shipment;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.membership.Roster;
import io.gradwire.internal.protocol.Departure;
import io.gradwire.internal.protocol.Participant;
import io.gradwire.internal.settings.Settings;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.netty.Medium;
import io.gradwire.transport.internal.netty.NettyTransport;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The one implementation of {@link Communicator}, with the extra calls that our own modules use.
 */
public final class Member extends Calls implements Communicator {
  private static final Logger LOG = LoggerFactory.getLogger(Member.class);
  private static final String IF_SLOW = "raise GRADWIRE_CALL_TIMEOUT if it is only slow";

  /** Joining has deadlines of its own, and these stand still while a transfer moves. */
  private static final Duration NO_LIMIT = Duration.ofDays(365);

  private record Place(int number, List<Integer> members, int index, boolean isJoining)
      implements View {}

  /** Ends work that only a member may do. */
  private static final class Evicted extends RuntimeException {}

  private final Settings settings;
  private final Station station;
  private final Family family;
  private final Driver driver;
  private final Turns turns = new Turns();
  private final Reductions reductions;
  private final Errands errands = new Errands();
  private final Kernels kernels;
  private final Kernels shipping;
  private final Caller caller;
  private final Caller shipper;
  private final Participant participant;
  private final int rank;
  private volatile View view;
  private boolean rejoins = true;

  private boolean freed;

  private Member(Settings settings, Station station, Kernels kernels, Family family) {
    this.family = family;
    this.settings = settings;
    this.station = station;
    this.kernels = kernels;
    reductions = new Reductions(settings.kernels());
    participant = station.open(settings, reductions);
    driver = new Driver(participant, station.inbox(), family.heading());
    family.joinsWith(driver);
    Roster roster = driver.await(Participant::join, NO_LIMIT, IF_SLOW);
    rank = participant.rank();
    shipping = settings.kernels().open();
    caller = Caller.of(rank, settings.size(), kernels);
    shipper = Caller.of(rank, settings.size(), shipping);
    view =
        roster.ranks().contains(rank)
            ? place(roster.view(), roster.ranks(), rank, false)
            : outlook(roster, rank);
    if (settings.size() > 1) {
      driver.startKeeper();
    }
  }

  /** Forms or joins the group on a medium. */
  public static Member join(Settings settings, Medium medium) {
    return join(settings, () -> new NettyTransport(settings.transport(), medium));
  }

  /** Forms or joins the group on a transport, which is made only if there can be peers. */
  public static Member join(Settings settings, Supplier<Transport> transports) {
    return join(
        settings,
        () -> new Station(settings.size() == 1 ? null : transports.get()),
        new Family(settings));
  }

  static Member join(Settings settings, Supplier<Station> stations, Family family) {
    Kernels kernels = settings.kernels().open();
    Station station = stations.get();
    Member member = null;
    try {
      member = new Member(settings, station, kernels, family);
      return member;
    } finally {
      if (member == null) {
        station.close(Station.LAST_WORDS, false, false);
        kernels.close();
      }
    }
  }

  public static Member of(Communicator communicator) {
    if (requireNonNull(communicator, "communicator") instanceof Member member) {
      return member;
    }
    throw new IllegalArgumentException(
        communicator.getClass().getName()
            + " is not gradwire's communicator; pass the one that Communicator.builder() made");
  }

  private static View place(int number, List<Integer> ranks, int rank, boolean joining) {
    return new Place(number, ranks, ranks.indexOf(rank), joining);
  }

  /** The view as it would be with a joiner in it. */
  private static View outlook(Roster roster, int rank) {
    return place(
        roster.view(),
        Stream.concat(roster.ranks().stream(), Stream.of(rank)).distinct().sorted().toList(),
        rank,
        true);
  }

  public Settings settings() {
    return settings;
  }

  /** Whether calls can still succeed. */
  public boolean isIntact() {
    return !turns.hasEnded() && driver.failure() == null;
  }

  @Override
  Member world() {
    return this;
  }

  @Override
  public Caller caller() {
    return caller;
  }

  @Override
  Caller shipper() {
    return shipper;
  }

  @Override
  public View view() {
    Roster ahead = driver.approaching();
    View last = view;
    if (ahead == null || !isIntact()) {
      return last;
    }
    return ahead.members().isEmpty()
        ? place(last.number(), last.members(), rank, true)
        : outlook(ahead, rank);
  }

  private void awaitErrands() {
    try {
      errands.awaitEarlier();
    } catch (InterruptedException e) {
      throw driver.interrupted("");
    }
  }

  /** Runs a public call after those before it, on another thread. */
  <T> CompletableFuture<T> later(Supplier<T> call) {
    turns.requireOpen();
    return errands.submit(call);
  }

  CompletableFuture<Void> shipLater(Shipment shipment) {
    turns.requireOpen();
    driver.requireIntact();
    CompletableFuture<Void> outcome = errands.track(shipment.outcome());
    CompletableFuture<Void> unused =
        shipment
            .outcome()
            .whenComplete(
                (none, failure) -> {
                  if (failure != null) {
                    driver.markTold();
                  }
                });
    driver.start(shipment);
    return outcome;
  }

  /** The transfer has a deadline of its own. */
  void ship(Shipment shipment) {
    turns.requireOpen();
    driver.requireIntact();
    driver.start(shipment);
    try {
      shipment.outcome().get();
    } catch (ExecutionException e) {
      driver.markTold();
      throw (RuntimeException) requireNonNull(e.getCause()).fillInStackTrace();
    } catch (InterruptedException e) {
      throw driver.interrupted(shipment.heading());
    }
  }

  /**
   * Runs one public call after the asynchronous ones, if the group is intact and no other is
   * running.
   */
  <T> T call(Supplier<T> body) {
    awaitErrands();
    return turns.call(
        () -> {
          driver.requireIntact();
          return body.get();
        });
  }

  /** Runs one round, inside {@link #call}. */
  <T> T run(Collective<T> collective) {

    Result result =
        rejoins
            ? driver.await(
                participant -> participant.run(collective), settings.callTimeout(), IF_SLOW)
            : driver
                .await(
                    participant -> participant.attempt(collective), settings.callTimeout(), IF_SLOW)
                .orElseThrow(Evicted::new);
    if (result.view() != view.number()
        || view.isJoining()
        || !result.ranks().equals(view.members())) {
      view = place(result.view(), result.ranks(), rank, false);
    }
    return driver.orLeave(() -> collective.finish(result, participant.bytesSent()));
  }

  @Override
  public void barrier() {
    gather(Call.of("barrier"), new byte[0]);
  }

  /** Gives every member the members' notes by rank, once they agree on a call. */
  public SortedMap<Integer, byte[]> gather(Call call, byte[] note) {
    return gather(call, UnaryOperator.identity(), note);
  }

  /** See {@link Gathering}. */
  public SortedMap<Integer, byte[]> gather(Call door, UnaryOperator<Call> more, byte[] note) {
    Gathering gathering = new Gathering(door, more, note);
    return call(() -> run(gathering));
  }

  @Override
  public Reducer reducer(String name, Layout layout, Compression compression) {
    requireNonNull(name, "name");
    return call(
        () ->
            new Reducer(
                this, reductions, reductions.open(name, layout, compression, rank, size())));
  }

  /** The sites of the ranks in the newest view; an empty name stands for none. */
  public SortedMap<Integer, String> sites() {
    SortedMap<Integer, String> sites = new TreeMap<>();
    call(() -> driver.await(Participant::join, NO_LIMIT, IF_SLOW))
        .members()
        .forEach(member -> sites.put(member.rank(), member.site()));
    return sites;
  }

  void betweenCalls(Runnable action) {
    awaitErrands();
    turns.between(action);
  }

  /**
   * Makes calls that the group makes only once, and at which nobody can therefore enter. Gives
   * nothing if this worker is joining, or is evicted on the way.
   */
  public <T> Optional<T> asMember(Supplier<T> calls) {
    rejoins = false;
    try {
      return view().isJoining() ? Optional.empty() : Optional.of(calls.get());
    } catch (Evicted e) {
      return Optional.empty();
    } finally {
      rejoins = true;
    }
  }

  /** Brings a joiner's shared models up to date with the group's. */
  public void catchUp() {
    call(() -> driver.await(Participant::catchUp, settings.callTimeout(), IF_SLOW));
  }

  /**
   * Writes a checkpoint, which takes the file's place only once the last round is final and the
   * others have shown that this worker is still a member. Returns false, and warns, if it is not.
   */
  public boolean save(Supplier<Contents> contents, Path file) {
    return call(
        () -> {
          try {
            if (view().isJoining()) {
              throw new Evicted();
            }
            contents
                .get()
                .save(
                    file,
                    () -> {
                      if (!driver.await(Participant::confirm, settings.callTimeout(), IF_SLOW)) {
                        throw new Evicted();
                      }
                    });
            return true;
          } catch (Evicted notAMember) {
            LOG.warn(
                "Not writing {}, since rank {} has yet to join or rejoin the group", file, rank);
            return false;
          }
        });
  }

  @Override
  public Member group(String name, List<Integer> ranks) {
    if (!turns.hasEnded()) {
      driver.requireIntact();
    }
    return family.open(this, station, name, ranks);
  }

  @Override
  public long bytesSent() {
    return station.bytesSent();
  }

  /** All that this worker has sent to other sites. A message counts as soon as it is queued. */
  public long siteBytesSent() {
    return station.siteBytesSent();
  }

  @Override
  public boolean leave(Duration deadline) {
    if (deadline.isNegative()) {
      throw new IllegalArgumentException(
          "the deadline is " + deadline + "; give the time that leaving may take");
    }
    return family.leave(Collections.min(List.of(deadline, NO_LIMIT)), this::leaveAlone);
  }

  private boolean leaveAlone(Duration limit) {
    long startNs = System.nanoTime();
    Supplier<Boolean> departure =
        () -> {
          boolean intact = isIntact();
          turns.end(family.heading() + "this worker has left the group");
          Departure.Outcome outcome = null;
          try {
            outcome = intact ? depart(true, limit.minusNanos(System.nanoTime() - startNs)) : null;
          } catch (GradwireException e) {
            LOG.warn("Rank {} left, but {}", rank, e.getMessage());
          }
          if (outcome == Departure.Outcome.HANDED_OVER) {
            LOG.info("Rank {} has left the group, and handed its residuals to a member", rank);
          } else if (outcome == Departure.Outcome.NO_HEIR) {
            LOG.warn("Rank {} has left the group, but no member has taken its residuals", rank);
          }
          return (outcome == Departure.Outcome.LEFT && settings.isElastic())
              || outcome == Departure.Outcome.HANDED_OVER;
        };
    try {
      Optional<Boolean> left = turns.next(limit, departure);
      if (left.isPresent()) {
        return left.get();
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    turns.end(family.heading() + "this worker has left the group");
    driver.cancel("this worker left the group during the call");
    turns.between(driver::hangUp);
    return false;
  }

  private Departure.Outcome depart(boolean bequeaths, Duration timeout) {

    try {
      return driver.await(
          participant -> participant.leave(bequeaths),
          timeout.isNegative() ? Duration.ZERO : timeout,
          "allow more time");
    } finally {
      driver.hangUp();
    }
  }

  @Override
  public void close() {
    try {
      free();
    } finally {
      errands.close(Station.LAST_WORDS);
    }
  }

  private void free() {
    boolean left = turns.hasEnded();
    turns.end(family.heading() + "the communicator is closed");
    // Closing is the end of a try block, which must not cut short a handover on another thread.
    if (!left) {
      driver.cancel("the communicator was closed during the call");
    }
    family.close(() -> free(left));
  }

  private void free(boolean left) {
    turns.between(
        () -> {
          if (freed) {
            return;
          }
          freed = true;
          driver.cancel(null);
          // An earlier interrupt must not cost the peers our last round; only a new one ends the
          // wait.
          boolean interrupted = Thread.interrupted();
          try {
            if (!left && (driver.failure() == null || driver.hasNews())) {
              finish();
            }
          } finally {
            driver.hangUp();
            boolean inOrder = driver.failure() == null && !left;
            station.close(
                inOrder ? settings.transport().peerTimeout() : Station.LAST_WORDS,
                settings.isElastic(),
                inOrder);
            family.closed(inOrder ? station.incarnation() : 0);
            driver.awaitKeeper();
            reductions.closeAll();
            kernels.close();
            shipping.close();
            if (interrupted) {
              Thread.currentThread().interrupt();
            }
          }
        });
  }

  /**
   * Only where rounds can be redone is there a risk of leaving with bits that the others replace.
   */
  private void finish() {
    try {
      if (depart(false, settings.callTimeout()) == Departure.Outcome.EVICTED) {
        throw new GroupLostException(
            family.heading()
                + "rank "
                + rank
                + " was evicted before it closed, so its last result may not be the group's; use a"
                + " member's, and raise GRADWIRE_PEER_TIMEOUT if this worker was only slow");
      }
    } catch (GradwireException e) {
      if (settings.isElastic()) {
        throw e;
      }
      LOG.debug("Closing without every peer's confirmation", e);
    }
  }
}
