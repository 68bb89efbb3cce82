package io.gradwire.internal.election;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.election.NodeMessage.Consensus;
import io.gradwire.internal.election.NodeMessage.Presence;
import io.gradwire.internal.election.NodeMessage.Removed;
import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.Coordinator.Client;
import io.gradwire.internal.membership.CoordinatorAcceptor;
import io.gradwire.internal.membership.CoordinatorDirectory;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.CoordinatorMessage.Join;
import io.gradwire.internal.membership.CoordinatorMessage.Redirect;
import io.gradwire.internal.membership.CoordinatorService;
import io.gradwire.internal.membership.ElectionResult;
import io.gradwire.internal.membership.NodeContact;
import io.gradwire.internal.probe.ProbeResponder;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.transport.internal.Transport;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A process's part in the election of the coordinator. While it leads it runs the coordinator, and
 * otherwise it tells workers where that is. It is a state machine that never blocks, for one thread
 * at a time.
 */
public final class CoordinatorNode implements CoordinatorService {
  private static final Logger LOG = LoggerFactory.getLogger(CoordinatorNode.class);

  /** A leader that retires waits this long, since at a job's end no successor is needed. */
  private static final long HANDOVER_DELAY_NS = 250_000_000;

  private final NodeContext context;
  private final ElectionPolicy policy;
  private final WaitingClients waiting = new WaitingClients();

  /** For each journal, the serial of the last place that this node has had in it. */
  private final Map<Long, Long> lastSerials = new HashMap<>();

  private @Nullable ProbeResponder probes;
  private @Nullable JournalReplica replica;
  private @Nullable ElectedCoordinator elected;

  /** The replica that is confirming or handing over its lead, and so must not coordinate. */
  private @Nullable JournalReplica changingLead;

  private long retiringSinceNs = -1;

  private CoordinatorNode(
      ProtocolEnvironment environment,
      CoordinatorDirectory directory,
      long peerTimeoutNs,
      ViewJournal.Observer observer,
      Function<NodeContext, ElectionPolicy> policyFactory) {
    ElectionTiming timing = ElectionTiming.of(peerTimeoutNs);
    context =
        new NodeContext(
            environment,
            directory,
            timing,
            new OutgoingNodeLinks(environment, directory, timing),
            new IncomingNodeLinks(environment, directory),
            observer);
    policy = policyFactory.apply(context);
  }

  /** Creates the node of a worker in an elastic job. */
  public static CoordinatorNode inWorker(
      ProtocolEnvironment environment,
      CoordinatorDirectory directory,
      long peerTimeoutNs,
      ViewJournal.Observer observer,
      WorkerNodeSettings settings) {
    return new CoordinatorNode(
        environment,
        directory,
        peerTimeoutNs,
        observer,
        context -> new MemberElectionPolicy(context, settings));
  }

  /** Creates one of the separate coordinators that the directory lists. */
  public static CoordinatorNode standalone(
      ProtocolEnvironment environment,
      CoordinatorDirectory directory,
      long peerTimeoutNs,
      ViewJournal.Observer observer) {
    return new CoordinatorNode(
        environment, directory, peerTimeoutNs, observer, StandaloneElectionPolicy::new);
  }

  /** Returns the acceptor of the connections of workers, tools and other nodes. */
  public Transport.Acceptor acceptor(String job) {
    ProtocolEnvironment environment = context.environment();
    probes =
        probes == null ? new ProbeResponder(job, environment::dial, environment::nowNs) : probes;
    CoordinatorAcceptor clients = new CoordinatorAcceptor(this, job, Runnable::run, probes);
    return (connection, hello) ->
        MalformedInputGuard.accept(
            connection,
            () ->
                NodeMessage.isHello(hello)
                    ? context.peers().accept(connection, hello, this::onNodeMessage)
                    : clients.accepted(connection, hello));
  }

  private void onNodeMessage(NodeMessage message) {
    if (message instanceof Removed removed && isOwnPlace(removed.journal(), removed.voter())) {
      abandon();
    } else if (message instanceof Consensus consensus) {
      if (isInvitation(consensus)) {
        takePlace(consensus.journal(), consensus.to(), consensus.from());
      }
      ElectedCoordinator leading = leading();
      if (replica == null || !isOwnPlace(consensus.journal(), consensus.to())) {
        return;
      } else if (leading != null && leading.voterSelection.isRemoved(consensus.from())) {
        leading.voterSelection.tellRemoved(consensus.from());
      } else {
        replica.onMessage(consensus.from(), consensus.message());
      }
    }
  }

  private boolean isOwnPlace(long journal, Voter voter) {
    return replica != null && replica.journalId == journal && replica.self.equals(voter);
  }

  /** A voter that has forgotten its votes must not return, so serials only rise. */
  private boolean isInvitation(Consensus consensus) {
    return consensus.to().node() == context.ownNode()
        && consensus.to().serial() > lastSerials.getOrDefault(consensus.journal(), -1L)
        && retiringSinceNs < 0
        && policy.acceptsInvitation(consensus.journal(), replica);
  }

  private void takePlace(long journal, Voter self, Voter founder) {
    abandon();
    lastSerials.put(journal, self.serial());
    JournalReplica created = new JournalReplica(context, journal, self, founder);
    replica = created;
    created.advance();
    publishPresence();
  }

  private void abandon() {
    stopCoordinating();
    replica = null;
  }

  private void stopCoordinating() {
    if (elected != null) {
      elected.stop();
      elected = null;
    }
  }

  private @Nullable ElectedCoordinator leading() {
    return elected == null || elected.hasFailed() ? null : elected;
  }

  /** The coordinator, while this node runs it. */
  public Optional<Coordinator> coordinator() {
    return Optional.ofNullable(leading()).map(leader -> leader.coordinator);
  }

  /** Whether this node is one of the voters, as far as it knows. */
  public boolean isVoter() {
    return replica != null && replica.voters().contains(replica.self);
  }

  /** The voters as this node knows them, which is empty if it has no place. */
  public List<NodeContact> voters() {
    return replica == null ? List.of() : replica.voters().stream().map(Voter::contact).toList();
  }

  /** Advances time by {@link Coordinator#TICK_NS}. */
  public void tick() {
    ElectionPolicy.JournalAction action = policy.tick(replica, coordinator().orElse(null));
    if (action == ElectionPolicy.JournalAction.FOUND && retiringSinceNs < 0) {
      Voter self = new Voter(policy.ownContact(), 0);
      takePlace(context.environment().newIncarnation(), self, self);
    } else if (action == ElectionPolicy.JournalAction.ABANDON
        || (replica != null && replica.hasEnded())) {
      abandon();
    }
    if (replica != null) {
      Voter self = replica.self;
      replica.members().stream()
          .filter(member -> !member.equals(self))
          .forEach(member -> context.links().keepOpen(member.contact()));
      replica.tick();
    }
    context.peers().dropRevoked();
    context.links().tick();
    if (probes != null) {
      probes.tick();
    }
    coordinator().ifPresent(Coordinator::tick);
    selectVoters();
    advance();
    publishPresence();
  }

  private void selectVoters() {
    JournalReplica own = replica;
    ElectedCoordinator leader = leading();
    if (own == null || leader == null) {
      return;
    }
    boolean handsOver =
        retiringSinceNs >= 0 && context.nowNs() - retiringSinceNs >= HANDOVER_DELAY_NS;
    Voter successor =
        leader.voterSelection.advance(policy.candidates(leader.coordinator), handsOver);
    if (successor != null && leader.isIdle()) {
      stopCoordinating();
      changingLead = own;
      own.transferLeadership(successor, () -> changingLead = null);
    }
  }

  /** Acts on the events since the last call. */
  public void advance() {
    if (elected != null && elected.hasFailed()) {
      stopCoordinating();
    }
    JournalReplica own = replica;
    if (own != null && own.leads() && elected == null && !own.equals(changingLead)) {
      confirmLead(own);
    }
    if (own != null) {
      own.advance();
    }
    waiting.answer(this::answer);
    ElectedCoordinator leader = leading();
    if (own != null && leader != null) {
      leader.propose();
      Stream<Voter> others = own.members().stream().filter(member -> !member.equals(own.self));
      ElectionResult result =
          policy.result(
              own, Stream.concat(Stream.of(own.self), others).map(Voter::contact).toList());
      context.directory().update(result);
      leader.release(result);
    }
  }

  /** Once an operation of its own is committed, the leader has every earlier one. */
  private void confirmLead(JournalReplica own) {
    changingLead = own;
    int term = own.term();
    own.append(
        ViewJournal.NO_CHANGE,
        committed -> {
          changingLead = null;
          if (committed && own.isLeader() && own.term() == term) {
            elected = new ElectedCoordinator(context, own, policy::createCoordinator);
            if (term > 1) {
              LOG.info("This process is now the coordinator");
            }
          }
        });
  }

  private void publishPresence() {
    context
        .links()
        .setPresence(
            new Presence(
                context.peers().dialledAddress(),
                context.directory().configured(),
                replica != null,
                replica != null && replica.leads(),
                replica != null && replica.journal.isRunning(),
                retiringSinceNs >= 0,
                context.directory().latest()));
  }

  @Override
  public void onJoin(Client client, Join join) {
    waiting.add(client, join, context.nowNs());
  }

  /** Passes a worker to the coordinator or redirects it. Returns false if it should wait. */
  private boolean answer(Client client, WaitingClients.Request request) {
    JournalReplica own = replica;
    ElectedCoordinator leader = leading();
    CoordinatorMessage.ElectionKnowledge known = request.join().election();
    boolean mayServe =
        own != null
            && (known.journal() == own.journalId ? known.term() <= own.term() : !known.bound());
    if (own != null && leader != null && mayServe) {
      leader.onJoin(client, withReachableAddress(request.join(), own.self.contact().address()));
      request.messages().values().forEach(message -> leader.onMessage(client, message));
      return true;
    }
    ElectionResult latest = context.directory().latest();
    boolean mayLeadSoon =
        own != null
            && mayServe
            && isVoter()
            && (latest.journal() != own.journalId || latest.term() <= own.term())
            && (!own.hasLeader()
                || requireNonNull(own.leader()).node() != latest.leader()
                || own.isLeader())
            && !own.hasBeenLeaderlessFor(context.timing().electionNs());
    if (mayLeadSoon && context.nowNs() - request.sinceNs() < context.timing().electionNs()) {
      return false;
    }
    client.redirect(redirect());
    return true;
  }

  /** A worker that this node sees on loopback runs on its machine. */
  private static Join withReachableAddress(Join join, HostPort ownAddress) {
    HostPort address = join.memberInfo().address();
    return address.isLoopback() && !ownAddress.isLoopback()
        ? join.from(join.memberInfo().withAddress(new HostPort(ownAddress.host(), address.port())))
        : join;
  }

  private Redirect redirect() {
    ElectionResult latest = context.directory().latest();
    String reason = "";
    if (replica != null
        && replica.hasBeenLeaderlessFor(context.timing().electionNs())
        && latest.term() <= replica.term()) {
      List<Voter> voters = replica.voters();
      reason =
          String.format(
              Locale.ROOT,
              "no coordinator can be elected: that takes %d of the %d voters (%s), and fewer cannot"
                  + " tell whether the others have died or are cut off and still training",
              voters.size() / 2 + 1,
              voters.size(),
              voters.stream()
                  .map(voter -> context.directory().dialable(voter.contact().address()).toString())
                  .collect(Collectors.joining(", ")));
    } else if (replica == null && !latest.exists()) {
      reason = policy.describeAbsence();
    }
    return new Redirect(
        context.ownNode(), isVoter(), latest.withHome(context.directory().home()), reason);
  }

  @Override
  public void onMessage(Client client, CoordinatorMessage message) {
    waiting.onMessage(client, message);
    if (elected != null) {
      elected.onMessage(client, message);
    }
  }

  @Override
  public void onDisconnect(Client client) {
    waiting.remove(client);
    if (elected != null) {
      elected.onDisconnect(client);
    }
  }

  @Override
  public void recordRejection(String reason) {
    coordinator().ifPresent(coordinator -> coordinator.recordRejection(reason));
  }

  @Override
  public CoordinatorMessage answerStatusRequest(String job) {
    List<NodeContact> ownFirst =
        voters().stream()
            .sorted(Comparator.comparing(voter -> voter.node() != context.ownNode()))
            .toList();
    return coordinator()
        .<CoordinatorMessage>map(coordinator -> coordinator.status(job, ownFirst))
        .orElseGet(this::redirect);
  }

  /** Asks to be replaced as a voter and as the coordinator, since this process wants to exit. */
  public void retire() {
    retiringSinceNs = retiringSinceNs < 0 ? context.nowNs() : retiringSinceNs;
  }

  /** Whether the job would be worse off if this node stopped now. */
  public boolean isNeeded() {
    ElectedCoordinator leader = leading();
    if (leader != null) {
      return leader.coordinator.isNeeded() || !leader.isIdle();
    }
    return replica != null
        && replica.journal.isRunning()
        && !replica.hasBeenLeaderlessFor(context.timing().electionNs());
  }

  /** Closes the links. A leader that nobody needs also lets the other voters go. */
  public void close() {
    ElectedCoordinator leader = leading();
    if (replica != null && leader != null && !isNeeded() && context.directory().isBound()) {
      Voter self = replica.self;
      replica.members().stream()
          .filter(member -> !member.equals(self))
          .forEach(leader.voterSelection::tellRemoved);
    }
    elected = null;
    replica = null;
    context.links().close();
    context.peers().close();
  }
}
