package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.View;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.call.Caller;
import io.gradwire.internal.call.Collective;
import io.gradwire.internal.call.Gathering;
import io.gradwire.internal.call.Reductions;
import io.gradwire.internal.call.StaleWeights;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.membership.Roster;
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
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The {@link Communicator} of a worker in a group. It wires together the network, the protocol and the call queue, and adds the calls that other gradwire modules use. */
public final class Member extends Calls implements Communicator {
  private static final Logger LOG = LoggerFactory.getLogger(Member.class);
  private static final String IF_SLOW = "raise GRADWIRE_CALL_TIMEOUT if it is only slow";

  /** The timeout for joining, which has its own deadlines. Those pause while a state transfer makes progress. */
  private static final Duration NO_LIMIT = Duration.ofDays(365);

  /** Aborts work that only a member may do. */
  private static final class Evicted extends RuntimeException {}

  private final Settings settings;
  private final Station station;
  private final Family family;
  private final Driver driver;
  private final Desk desk;
  private final Exit exit;
  private final Reductions reductions;
  private final Caller caller;
  private final Caller shipper;
  private final Participant participant;
  private final Gateway gateway;
  private final int rank;
  private final Consumer<Boolean> onLeaderAnswer;
  private volatile MemberView view;
  private boolean rejoins = true;

  private Member(
      Settings settings,
      Station station,
      Kernels kernels,
      Family family,
      Supplier<Transport> transports) {
    this.family = family;
    this.settings = settings;
    this.station = station;
    reductions = new Reductions(settings.kernels());
    participant = station.open(settings, reductions);
    onLeaderAnswer = participant.leadership()::answered;
    if (settings.servers().areSet()) {
      participant.leadership().followViews();
    }
    driver = new Driver(participant, station.inbox(), family.heading(), family.watch);
    Turns turns = new Turns();
    desk = new Desk(turns, driver, family.watch);
    family.joinsWith(driver);
    Roster roster = driver.await(Participant::join, NO_LIMIT, IF_SLOW);
    rank = participant.rank();
    caller = Caller.of(rank, settings.size(), kernels);
    shipper = Caller.of(rank, settings.size(), settings.kernels().open());
    gateway =
        new Gateway(
            settings,
            rank,
            family.watch,
            station.transport(),
            transports,
            () -> participant.leadership().stepBegins(rank));
    exit = new Exit(settings, rank, station, family, driver, turns, this::free);
    view =
        roster.ranks().contains(rank)
            ? MemberView.of(roster.view(), roster.ranks(), rank, false)
            : outlook(roster, rank);
    if (settings.size() > 1) {
      driver.startKeeper();
    }
  }

  /** Forms or joins the group over TCP or in memory, as {@code medium} determines. */
  public static Member join(Settings settings, Medium medium) {
    return join(settings, () -> new NettyTransport(settings.transport(), medium));
  }

  /** Forms or joins the group on a transport, which is created only if there can be peers. */
  public static Member join(Settings settings, Supplier<Transport> transports) {
    return Gateway.watched(
        settings,
        audience ->
            join(
                settings,
                () -> new Station(settings.size() == 1 ? null : transports.get()),
                new Family(settings, audience),
                transports));
  }

  /** Forms or joins a sub-group. Sub-groups use no parameter servers. */
  static Member join(Settings settings, Supplier<Station> stations, Family family) {
    return join(
        settings,
        stations,
        family,
        () -> {
          throw new IllegalStateException("a sub-group has no transport of its own");
        });
  }

  private static Member join(
      Settings settings,
      Supplier<Station> stations,
      Family family,
      Supplier<Transport> transports) {
    Kernels kernels = settings.kernels().open();
    Station station = stations.get();
    Member member = null;
    try {
      member = new Member(settings, station, kernels, family, transports);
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
    if (communicator instanceof Outpost) {
      throw Outpost.refusal();
    }
    throw new IllegalArgumentException(
        communicator.getClass().getName()
            + " is not gradwire's communicator; pass the one that Communicator.builder() made");
  }

  /** Returns the view as it would be with this joiner in it. */
  private static MemberView outlook(Roster roster, int rank) {
    return MemberView.of(
        roster.view(),
        Stream.concat(roster.ranks().stream(), Stream.of(rank)).distinct().sorted().toList(),
        rank,
        true);
  }

  public Settings settings() {
    return settings;
  }

  Gateway gateway() {
    return gateway;
  }

  /** Whether calls can still succeed. */
  public boolean isIntact() {
    return !desk.hasEnded() && driver.failure() == null;
  }

  /** Returns the failure that ended the group, if a call has thrown it. */
  public Optional<Throwable> thrownFailure() {
    return Optional.ofNullable(driver.thrownFailure());
  }

  /** Fails the group for an external reason, which the other members' errors repeat. */
  public void abandon(GradwireException cause) {
    driver.abandon(cause);
  }

  @Override
  Member world() {
    return this;
  }

  StaleWeights staleWeights() {
    return reductions.staleWeights();
  }

  Desk desk() {
    return desk;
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
    MemberView last = view;
    if (ahead == null || !isIntact()) {
      boolean leads = leader() == rank && !last.isJoining() && !staleWeights().any();
      return last.withLead(leads, onLeaderAnswer);
    }
    return ahead.members().isEmpty()
        ? MemberView.of(last.number(), last.members(), rank, true)
        : outlook(ahead, rank);
  }

  /** Returns the leader's rank as of the latest round. Unlike {@link View#isLeader}, this never marks the job as finished. */
  public int leader() {
    return participant.leadership().leader();
  }

  /** Runs one round. Call it inside {@link Desk#call}. */
  <T> T run(Collective<T> collective) {
    long startNs = System.nanoTime();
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
      view = MemberView.of(result.view(), result.ranks(), rank, false);
    }
    exit.gotResult();
    T outcome = driver.orLeave(() -> collective.finish(result, participant.bytesSent()));
    family.watch.called(collective.door().title(), result.number(), startNs, collective::effort);
    return outcome;
  }

  @Override
  public void barrier() {
    gather(Call.of("barrier"), new byte[0]);
  }

  /** Gathers a byte array from every member, by rank. The members must pass the same call signature. */
  public SortedMap<Integer, byte[]> gather(Call call, byte[] note) {
    return gather(call, UnaryOperator.identity(), note);
  }

  /** See {@link Gathering}. */
  public SortedMap<Integer, byte[]> gather(Call door, UnaryOperator<Call> more, byte[] note) {
    Gathering gathering = new Gathering(door, more, note);
    return desk.call(() -> run(gathering));
  }

  @Override
  public Reducer reducer(String name, Layout layout, Compression compression) {
    requireNonNull(name, "name");
    return desk.call(
        () ->
            new Reducer(
                this, reductions, reductions.open(name, layout, compression, rank, size())));
  }

  /** Returns the site of each rank in the newest view. The name is empty for a rank without a site. */
  public SortedMap<Integer, String> sites() {
    SortedMap<Integer, String> sites = new TreeMap<>();
    desk.call(() -> driver.await(Participant::join, NO_LIMIT, IF_SLOW))
        .members()
        .forEach(member -> sites.put(member.rank(), member.site()));
    return sites;
  }

  /** Runs calls that the group makes only once, and at which no worker can therefore join. Returns empty if this worker is joining, or is evicted during the calls. */
  public <T> Optional<T> asMember(Supplier<T> calls) {
    desk.awaitErrands();
    boolean before = rejoins;
    rejoins = false;
    try {
      return view().isJoining() ? Optional.empty() : Optional.of(calls.get());
    } catch (Evicted e) {
      return Optional.empty();
    } finally {
      rejoins = before;
    }
  }

  /** Runs calls on another thread, after the asynchronous calls submitted so far. */
  public <T> CompletableFuture<T> later(Supplier<T> calls) {
    return desk.later(calls);
  }

  /** Waits for the asynchronous calls submitted so far, each of which has a deadline. */
  public void awaitErrands() {
    desk.awaitErrands();
  }

  /** Brings a joiner's replicated models up to date with the group's. */
  public void catchUp() {
    desk.call(() -> driver.await(Participant::catchUp, settings.callTimeout(), IF_SLOW));
  }

  /** Writes a checkpoint. It replaces the file only once the last round is final and the others have confirmed that this worker is still a member. If it is not a member, this logs a warning and returns false. */
  public boolean save(Supplier<Contents> contents, Path file) {
    return desk.call(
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
    if (!desk.hasEnded()) {
      driver.requireIntact();
    }
    return family.open(this, station, name, ranks);
  }

  @Override
  public long bytesSent() {
    return station.bytesSent() + gateway.ownBytesSent();
  }

  /** Returns the bytes that this worker has sent to other sites, in all its groups. A message counts as soon as it is queued. */
  public long siteBytesSent() {
    return station.siteBytesSent();
  }

  @Override
  public boolean leave(Duration deadline) {
    if (deadline.isNegative()) {
      throw new IllegalArgumentException(
          "the deadline is " + deadline + "; give the time that leaving may take");
    }
    gateway.close();
    return family.leave(Collections.min(List.of(deadline, NO_LIMIT)), exit::leave);
  }

  @Override
  public void close() {
    try {
      gateway.close();
      exit.close();
    } finally {
      desk.close();
      if (family.watch.isOfWorld()) {
        family.watch.audience().close();
      }
    }
  }

  private void free() {
    reductions.closeAll();
    caller.coder().kernels().close();
    shipper.coder().kernels().close();
  }
}
