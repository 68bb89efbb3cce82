package io.gradwire;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.ServerOnlyCommunicator;
import io.gradwire.internal.settings.EnvironmentVariables;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.netty.ChannelProvider;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;

/**
 * A worker's handle on a group: it makes collective calls, creates gradient reducers and opens
 * sub-groups.
 *
 * <p>All members must make the same collective calls in the same order, one at a time, from any
 * thread. A call blocks until it has its result, at most for the call timeout. If the group fails,
 * the call throws a {@link GradwireException} that names the peer. Interrupting a call takes this
 * worker out of the group and leaves the thread's interrupt flag set.
 *
 * <p>With {@link Builder#minMembers} below the size, the group survives the loss of members: the
 * survivors finish or redo the round inside the same call. A new or evicted worker joins at its
 * next <em>join point</em>: a replica's step, a reducer's round, or {@link #joinPoint}. Until then
 * its other collective calls, sends and receives throw {@link NotJoinedException}, which leaves the
 * communicator usable.
 *
 * <p>Do not implement this interface or the ones it returns; later versions add methods.
 */
public interface Communicator extends Collectives, AutoCloseable {
  /**
   * Joins the group that {@code RANK}, {@code WORLD_SIZE}, {@code MASTER_ADDR} and {@code
   * MASTER_PORT} describe, or the one that torchrun, Open MPI, Slurm, Kubeflow or a Kubernetes
   * Indexed Job has started. If none of these is present, it makes a world with one worker. See
   * {@link Builder#build}.
   */
  static Communicator fromEnvironment() {
    return builder().build();
  }

  /** Returns a builder whose settings override those of the environment. */
  static Builder builder() {
    return new Builder();
  }

  /** Returns the group's members as of this worker's latest call. */
  View view();

  /** Returns once every member has called it. */
  void barrier();

  /**
   * A barrier at which new and evicted workers join. In an elastic job, call it once at the start
   * of each step, on every communicator that has no replica or reducer. A worker that {@linkplain
   * View#isJoining is joining} waits here, up to the join timeout, until the members next call it.
   *
   * @return a round whose {@link Round#joined} lists the ranks that have joined, and so need the
   *     program's state
   */
  Round joinPoint();

  /**
   * Broadcasts a tensor from a member that has the program's state, if any worker joined in this
   * round. Otherwise it sends nothing. If the sender is lost, another member takes over. Every
   * member calls it, with the round of its latest {@link #joinPoint} or {@link
   * GradientReducer#reduce}.
   *
   * @throws NotJoinedException if this worker has been evicted since that round
   * @throws IllegalStateException if only the joiners are left
   */
  void broadcastToJoiners(Round round, Tensor state);

  /**
   * Creates a gradient reducer. This sends nothing: the ranks compare name, layout and compression
   * in each round.
   *
   * @throws IllegalArgumentException for {@code dgc} without {@code momentum=}
   */
  GradientReducer reducer(String name, Layout layout, Compression compression);

  /**
   * Opens a sub-group: a separate communicator for some ranks of this one. A worker's rank in the
   * sub-group is its index in the list. Only the listed ranks call this method, all with the same
   * name and list. It blocks until the sub-group has formed, or this worker is connected to a
   * running one.
   *
   * <p>Groups are independent, so different threads may open and use different ones at once. A
   * sub-group may lose as many members as this group may. Closing or leaving this group first
   * closes or leaves its sub-groups. The name of a closed sub-group can be used again.
   *
   * @param name 1 to 64 letters, digits, dots, hyphens and underscores
   * @throws IllegalArgumentException if the list lacks this rank, or has a duplicate or
   *     out-of-range rank
   * @throws IllegalStateException if this worker has a group of that name open
   * @throws GradwireException if the ranks' lists differ or the sub-group does not form; this group
   *     stays intact
   */
  Communicator group(String name, List<Integer> ranks);

  /**
   * Returns the bytes sent so far. For the world, this is everything that this worker has written
   * to its sockets, including for sub-groups. For a sub-group, it is the messages that it and its
   * own sub-groups have sent to peers, including framing.
   */
  long bytesSent();

  /**
   * Leaves a group that continues without this worker. If time allows, the residuals of its open
   * reducers are handed over to one remaining member; the others do not wait for that. Local
   * updates hand nothing over, since the others have made much the same progress themselves.
   *
   * <p>Another thread, such as a shutdown hook, may call this method. It first lets a running call
   * finish, within the deadline. Later calls throw {@link IllegalStateException}, and {@link
   * #close} is still needed.
   *
   * @return whether the group can continue with nothing lost; always false if the group is not
   *     elastic
   */
  boolean leave(Duration deadline);

  /**
   * Waits until the peers have finished this worker's last round (for a silent peer, up to the peer
   * timeout), then frees every reducer, thread, port and buffer. Peers that continue see this as
   * the loss of a member. Another thread may call this method to end a blocked call. If the group
   * is elastic and this worker is rank 0 with the embedded coordinator, the coordinator keeps
   * running until the other members have gone.
   *
   * @throws GroupLostException if the others may have replaced this worker's last result
   */
  @Override
  void close();

  /** Builds a communicator. */
  final class Builder extends EndpointBuilder<Builder> {

    private Builder() {}

    /** {@code RANK}: this worker's rank, from 0 to {@code size - 1}. */
    public Builder rank(int rank) {
      return set(SettingKey.RANK.key(), rank);
    }

    /** {@code WORLD_SIZE}: the number of ranks, up to 512. */
    public Builder size(int size) {
      return set(SettingKey.WORLD_SIZE.key(), size);
    }

    /** {@code MASTER_ADDR} and {@code MASTER_PORT}: where rank 0 listens for the others. */
    public Builder master(String host, int port) {
      return set(SettingKey.MASTER_ADDR.key(), host).set(SettingKey.MASTER_PORT.key(), port);
    }

    /**
     * {@code GRADWIRE_COORDINATOR}: a separate coordinator to use instead of the one in rank 0. A
     * worker that sets no rank is then given a free one.
     */
    public Builder coordinator(String host, int port) {
      return set(SettingKey.COORDINATOR.key(), new HostPort(host, port));
    }

    /**
     * {@code GRADWIRE_MIN_MEMBERS}: the fewest members with which the group continues. The default
     * is the world size, so that any loss is an error.
     */
    public Builder minMembers(int members) {
      return set(SettingKey.MIN_MEMBERS.key(), members);
    }

    /**
     * {@code GRADWIRE_SERVERS}: parameter servers, as {@code host:port,host:port}, through which
     * replicas train instead of using all-reduce. A worker that sets neither a master nor a
     * coordinator then dials only these servers, and cannot make collective calls.
     */
    public Builder servers(String addresses) {
      return set(SettingKey.SERVERS.key(), addresses);
    }

    /**
     * {@code GRADWIRE_CONSISTENCY}: the consistency model for training through parameter servers:
     * {@code sync}, {@code ssp:N} or {@code async}.
     */
    public Builder consistency(String mode) {
      return set(SettingKey.CONSISTENCY.key(), mode);
    }

    /**
     * {@code GRADWIRE_RELAYS}: relays, as {@code host:port,host:port}, for peers to which there is
     * no direct connection in either direction.
     */
    public Builder relays(String addresses) {
      return set(SettingKey.RELAYS.key(), addresses);
    }

    /**
     * {@code GRADWIRE_CONNECTIONS}: how many connections, up to 32, carry a large transfer to one
     * peer. By default the number is chosen from measurements.
     */
    public Builder connections(int count) {
      return set(SettingKey.CONNECTIONS.key(), count);
    }

    /** {@code GRADWIRE_CALL_TIMEOUT}: how long one call may take. The default is 30 minutes. */
    public Builder callTimeout(Duration timeout) {
      return set(SettingKey.CALL_TIMEOUT.key(), timeout);
    }

    /**
     * {@code GRADWIRE_JOIN_TIMEOUT}: how long to wait for workers to start or join. The default is
     * 5 minutes, or the call timeout if that is shorter.
     */
    public Builder joinTimeout(Duration timeout) {
      return set(SettingKey.JOIN_TIMEOUT.key(), timeout);
    }

    /** {@code GRADWIRE_BIND}: the {@code host}, {@code host:port} or {@code :port} to listen on. */
    public Builder bind(String address) {
      return set(SettingKey.BIND.key(), address);
    }

    /** {@code GRADWIRE_ADVERTISE}: the address that peers dial, written as for {@link #bind}. */
    public Builder advertise(String address) {
      return set(SettingKey.ADVERTISE.key(), address);
    }

    /**
     * {@code GRADWIRE_SITE}: the name of this worker's site. Workers with fast links to each other
     * use the same name.
     */
    public Builder site(String name) {
      return set(SettingKey.SITE.key(), name);
    }

    /**
     * {@code GRADWIRE_SHARES}: with {@code auto}, members with faster links sum a larger share of a
     * dense all-reduce; with {@code equal}, all sum the same share. The result is the same.
     */
    public Builder shares(String mode) {
      return set(SettingKey.SHARES.key(), mode);
    }

    /**
     * {@code GRADWIRE_TRACE}: the file to which a timeline for Perfetto is written. All ranks may
     * share one file.
     */
    public Builder trace(Path file) {
      return set(SettingKey.TRACE.key(), file);
    }

    /**
     * {@code GRADWIRE_METRICS_PORT}: serves Prometheus metrics and a health check on this port plus
     * the worker's {@code LOCAL_RANK}, or on any free port if it is 0. It needs {@code
     * gradwire-metrics}.
     */
    public Builder metricsPort(int port) {
      return set(SettingKey.METRICS_PORT.key(), port);
    }

    /**
     * {@code GRADWIRE_METRICS_BIND}: the host on which metrics are served. The default is loopback.
     */
    public Builder metricsBind(String host) {
      return set(SettingKey.METRICS_BIND.key(), host);
    }

    /**
     * {@code GRADWIRE_KERNELS}: the kernel backend: {@code auto}, {@code scalar}, {@code vector} or
     * {@code cuda}.
     */
    public Builder kernels(String backend) {
      return set(SettingKey.KERNELS.key(), backend);
    }

    /** {@code GRADWIRE_THREADS}: the most threads that one pass over a tensor may use. */
    public Builder threads(int threads) {
      return set(SettingKey.THREADS.key(), threads);
    }

    /**
     * Blocks until the group has formed, or this worker is connected to a running one. Workers may
     * start in any order.
     *
     * @throws IllegalArgumentException if a setting is missing or malformed
     * @throws UncheckedIOException if a port is in use
     * @throws GradwireException if the group does not form
     */
    public Communicator build() {
      WorkerSettings settings = WorkerSettings.read(System.getenv(), SettingKey.index(variables()));
      try {
        return settings.serverSettings().serversOnly() && settings.size() > 1
            ? ServerOnlyCommunicator.open(settings, ChannelProvider.tcp())
            : GroupCommunicator.join(settings, ChannelProvider.tcp());
      } catch (GroupLostException e) {
        throw EnvironmentVariables.addLaunchHint(e, System.getenv());
      }
    }
  }
}
