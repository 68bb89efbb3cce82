package io.gradwire.internal.membership;

import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import java.util.List;

/**
 * What one process knows about where the coordinator is: the addresses in its settings, and the
 * latest election that it has heard of. Its groups' clients and its own node share one directory,
 * and any thread may use it.
 */
public final class CoordinatorDirectory {
  private final List<HostPort> configured;

  private final long ownNode;
  private final HostPort ownAddress;
  private ElectionResult latest = ElectionResult.NONE;
  private boolean bound;
  private HostPort home;
  private boolean knowsHome;

  /**
   * Creates the directory of a process that can be elected.
   *
   * @param configuredIsHome whether the configured address is that of rank 0
   * @param ownAddress where this process can dial its own node
   */
  public CoordinatorDirectory(
      List<HostPort> configured, boolean configuredIsHome, long ownNode, HostPort ownAddress) {
    this.configured = configured;
    home = configured.get(0);
    knowsHome = configuredIsHome;
    this.ownNode = ownNode;
    this.ownAddress = ownAddress;
  }

  /** Creates the directory of a process that cannot be elected. */
  public static CoordinatorDirectory withoutNode(List<HostPort> configured) {
    return new CoordinatorDirectory(configured, false, NodeContact.NO_NODE, configured.get(0));
  }

  public List<HostPort> configured() {
    return configured;
  }

  public long ownNode() {
    return ownNode;
  }

  public synchronized ElectionResult latest() {
    return latest;
  }

  /** Keeps the newer result. A worker that has been admitted to a job ignores other jobs. */
  public synchronized void update(ElectionResult result) {
    boolean newer =
        result.journal() != latest.journal()
            ? !bound
            : result.term() > latest.term()
                || (result.term() == latest.term() && result.revision() > latest.revision());
    if (newer && result.exists()) {
      latest = result;
    }
  }

  /**
   * Records that this worker has been admitted. The members' journal ends with their job, while
   * separate coordinators may begin a new one for the same job.
   */
  synchronized void onAdmitted() {
    bound |= latest.amongMembers();
  }

  /** Whether this worker has been admitted to a job whose members elect the coordinator. */
  public synchronized boolean isBound() {
    return bound;
  }

  /**
   * A worker that was given a member's address takes the job's address from the first member that
   * answers. One that has it on loopback runs on that machine.
   */
  synchronized void learnHome(ElectionResult result, HostPort sender) {
    if (!knowsHome && result.amongMembers()) {
      knowsHome = true;
      boolean isThere = result.home().isLoopback() || result.home().isWildcard();
      home = isThere ? new HostPort(sender.host(), result.home().port()) : result.home();
    }
  }

  /** The address at which the job began, as this process can dial it. */
  public synchronized HostPort home() {
    return home;
  }

  /** Processes that the first coordinator saw on loopback are dialled at its machine's address. */
  public HostPort dialable(HostPort address) {
    HostPort first = home();
    return address.isLoopback() && !first.isLoopback()
        ? new HostPort(first.host(), address.port())
        : address;
  }

  /**
   * Dials a node directly and through the relays at once, and keeps the connection that opens
   * first. The hello may arrive twice, so it must have no effect.
   */
  public void dial(
      ProtocolEnvironment environment,
      NodeContact contact,
      byte[] hello,
      Connection.Listener listener) {
    ExpectedPeer expected = ExpectedPeer.worker(contact.key());
    if (contact.node() == ownNode) {
      environment.dial(ownAddress, expected, hello, listener);
    } else if (environment.hasRelays() && latest().amongMembers()) {
      ParallelDial routes = new ParallelDial(listener);
      environment.dial(dialable(contact.address()), expected, hello, routes.direct);
      environment.dialThroughRelay(contact.key(), contact.node(), hello, routes.relayed);
    } else {
      environment.dial(dialable(contact.address()), expected, hello, listener);
    }
  }
}
