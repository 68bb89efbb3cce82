package io.gradwire.internal.membership;

import io.gradwire.internal.membership.CoordinatorMessage.Redirect;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.PeerRole;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Chooses where a client dials next: the elected coordinator, then the other voters, and then the
 * configured addresses. It also tells when no voter is left.
 */
final class CoordinatorSearch {
  /** A node from an election, or else a configured address. */
  private record Target(HostPort address, @Nullable NodeContact contact) {}

  private final CoordinatorDirectory directory;
  private final ProtocolEnvironment environment;
  private final Set<Target> tried = new HashSet<>();

  /** The voters whose port has refused the last dial, or has another process behind it. */
  private final Set<NodeContact> gone = new HashSet<>();

  /** Those that have said that they do not vote, since the last of the others was found gone. */
  private final Set<NodeContact> notVoting = new HashSet<>();

  private final Set<HostPort> denied = new HashSet<>();

  private Target current;
  private long dialledNs;

  /** The election that was the latest when the current target was chosen. */
  private ElectionResult followed = ElectionResult.NONE;

  CoordinatorSearch(CoordinatorDirectory directory, ProtocolEnvironment environment) {
    this.directory = directory;
    this.environment = environment;
    current = new Target(directory.configured().get(0), null);
  }

  private List<Target> targets() {
    // The allow-list decides who may be a coordinator, whatever another coordinator says.
    Stream<Target> elected =
        directory.latest().voters().stream()
            .filter(voter -> environment.trust().allows(voter.key(), PeerRole.COORDINATOR))
            .map(voter -> new Target(directory.dialable(voter.address()), voter));
    Stream<HostPort> configured =
        Stream.concat(directory.configured().stream(), Stream.of(directory.home())).distinct();
    return Stream.concat(elected, configured.map(address -> new Target(address, null))).toList();
  }

  boolean hasAlternatives() {
    return directory.configured().size() > 1 || directory.latest().exists();
  }

  /**
   * Whether a later election than the one that led to the current target has chosen another node.
   */
  boolean isOutdated() {
    if (current.contact != null
        && !environment.trust().allows(current.contact.key(), PeerRole.COORDINATOR)) {
      return true;
    }
    ElectionResult latest = directory.latest();
    return (latest.term() != followed.term() || latest.journal() != followed.journal())
        && (current.contact == null || current.contact.node() != latest.leader());
  }

  /** Whether the current target has had so long to answer, and there is another to try. */
  boolean hasDialledFor(long timeNs) {
    return hasAlternatives() && environment.nowNs() - dialledNs >= timeNs;
  }

  /** Moves on to the next target. */
  void advance() {
    if (isOutdated()) {
      tried.clear();
    }
    dialledNs = environment.nowNs();
    followed = directory.latest();
    List<Target> targets = targets();
    if (tried.containsAll(targets)) {
      tried.clear();
    }
    current = targets.stream().filter(target -> !tried.contains(target)).findFirst().orElseThrow();
    tried.add(current);
  }

  /** Whether the current target is dialled in a way that may deliver the hello twice. */
  boolean mayDialTwice() {
    return current.contact != null;
  }

  void dial(byte[] hello, Connection.Listener listener) {
    if (current.contact == null) {
      environment.dial(current.address, ExpectedPeer.COORDINATOR, hello, listener);
    } else {
      directory.dial(environment, current.contact, hello, listener);
    }
  }

  HostPort address() {
    return current.address;
  }

  /** The current target has answered as the coordinator that this election chose. */
  void onElected(ElectionResult result) {
    directory.learnHome(result, current.address);
    directory.update(result);
    followed = result;
    gone.clear();
    notVoting.clear();
  }

  /** The next search starts again with the coordinator. */
  void onAdmitted() {
    directory.onAdmitted();
    denied.clear();
    tried.clear();
  }

  void onRedirect(Redirect redirect) {
    directory.learnHome(redirect.latest(), current.address);
    directory.update(redirect.latest());
    noteGone(current.contact != null && current.contact.node() != redirect.node());
    if (current.contact != null && !redirect.votes()) {
      notVoting.add(current.contact);
    }
  }

  void onClosed(CloseReason closeReason) {
    noteGone(closeReason == CloseReason.REFUSED);
  }

  /**
   * The current target has refused this worker's job, secret or key. Returns whether that is final:
   * one misconfigured node among several must not end the worker.
   */
  boolean onDenied() {
    denied.add(current.address);
    List<HostPort> addresses = targets().stream().map(Target::address).distinct().toList();
    return (current.contact != null && current.contact.node() == directory.latest().leader())
        || 2 * addresses.stream().filter(denied::contains).count() > addresses.size();
  }

  /** A silent coordinator is dialled last, since that dial would probably hang too. */
  void onSilent() {
    targets().stream().limit(1).forEach(tried::add);
  }

  private void noteGone(boolean isGone) {
    gone.retainAll(directory.latest().voters());
    notVoting.remove(current.contact);
    if (!isGone) {
      gone.remove(current.contact);
    } else if (current.contact != null && gone.add(current.contact)) {
      // It may have made one of them a voter before it went.
      notVoting.clear();
    }
  }

  /** Whether the members elect the coordinator, and every one that could be elected has exited. */
  boolean areAllVotersGone() {
    return directory.isBound()
        && !gone.isEmpty()
        && directory.latest().voters().stream()
            .allMatch(voter -> gone.contains(voter) || notVoting.contains(voter));
  }
}
