package io.gradwire;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.group.Outpost;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Environment;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.settings.Variable;
import io.gradwire.transport.internal.netty.Medium;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;

/**
 * This worker's membership of a group.
 *
 * <p>All members make the same collective calls in the same order, one at a time, from any thread.
 * A call blocks until it has its result, and ends by the call timeout at the latest. If the group
 * fails it throws a {@link GradwireException} that names the peer. Interrupting it takes this
 * worker out of the group, and leaves the thread's interrupt flag set.
 *
 * <p>With {@link Builder#minMembers} below the size, the group outlives its members: after a loss
 * the survivors finish or redo the round inside the same call. A worker that joins, or that was
 * evicted, enters in the first round in which the group makes that worker's call.
 *
 * <p>Do not implement this interface or the ones it returns; later versions add methods.
 */
public interface Communicator extends Collectives, AutoCloseable {
  /**
   * Joins the group that {@code RANK}, {@code WORLD_SIZE}, {@code MASTER_ADDR} and {@code
   * MASTER_PORT} describe, or the one that torchrun, Open MPI, Slurm, Kubeflow or a Kubernetes
   * Indexed Job has started. Without any it makes a world of one. See {@link Builder#build}.
   */
  static Communicator fromEnvironment() {
    return builder().build();
  }

  /** Starts from the environment, for settings to be given over it. */
  static Builder builder() {
    return new Builder();
  }

  /** The members as of this worker's latest call. */
  View view();

  /** Returns once every member has called it. */
  void barrier();

  /**
   * Makes a reducer. This sends nothing: the ranks compare name, layout and compression in each
   * round.
   *
   * @throws IllegalArgumentException for {@code dgc} without {@code momentum=}
   */
  GradientReducer reducer(String name, Layout layout, Compression compression);

  /**
   * Opens a sub-group: a communicator of its own for some ranks of this one, which are numbered by
   * their places in the list. Just those ranks call it, with the same name and list. It blocks
   * until the group has formed, or this worker is connected to a running one.
   *
   * <p>Groups are independent, so different threads may open and use different ones at once. A
   * sub-group may lose as many members as this one may. Closing or leaving this one does so for its
   * sub-groups first. Once closed, a name can be used again.
   *
   * @param name 1 to 64 letters, digits, dots, hyphens and underscores
   * @throws IllegalArgumentException if the list lacks this rank, or holds one twice or out of
   *     range
   * @throws IllegalStateException if this worker has a group of that name open
   * @throws GradwireException if the lists differ or the group does not form; this one stays intact
   */
  Communicator group(String name, List<Integer> ranks);

  /**
   * For the world, all that this worker has written to its sockets, for sub-groups too. For a
   * sub-group, the messages that it and those inside it have sent to peers, with their framing.
   */
  long bytesSent();

  /**
   * Leaves a group that goes on without this worker, and hands the residuals of its open reducers
   * to one member if time allows. The others do not wait for that. Another thread, such as a
   * shutdown hook, may call it: it lets a running call finish first, within the deadline. Later
   * calls throw {@link IllegalStateException}, and {@link #close} is still needed. Local updates
   * hand nothing over, since the others have made much the same progress themselves.
   *
   * @return whether the group can go on with nothing lost; false where any loss is an error
   */
  boolean leave(Duration deadline);

  /**
   * Waits until the peers have finished this worker's last round (for a silent peer, the peer
   * timeout), then frees every reducer, thread, port and buffer. To peers that go on, it is a loss.
   * Another thread may call it to end a blocked call. If the group outlives a loss and this is rank
   * 0 with the coordinator, that serves on until the other members have gone.
   *
   * @throws GroupLostException if the others may have replaced this worker's last result
   */
  @Override
  void close();

  /**
   * Settings. One that is not given here comes from its environment variable, or its default. One
   * thread at a time may use it.
   */
  final class Builder {
    private final Map<Variable, String> given = new EnumMap<>(Variable.class);

    private Builder() {}

    private Builder set(Variable variable, Object value) {
      given.put(variable, variable.spell(value));
      return this;
    }

    /** {@code RANK}: from 0 to the size less one. */
    public Builder rank(int rank) {
      return set(Variable.RANK, rank);
    }

    /** {@code WORLD_SIZE}: up to 512. */
    public Builder size(int size) {
      return set(Variable.WORLD_SIZE, size);
    }

    /** {@code MASTER_ADDR} and {@code MASTER_PORT}: where rank 0 listens for the others. */
    public Builder master(String host, int port) {
      return set(Variable.MASTER_ADDR, host).set(Variable.MASTER_PORT, port);
    }

    /**
     * {@code GRADWIRE_COORDINATOR}: a separate coordinator, in place of the one in rank 0. A worker
     * that names no rank then gets a free one.
     */
    public Builder coordinator(String host, int port) {
      return set(Variable.COORDINATOR, new Endpoint(host, port));
    }

    /**
     * {@code GRADWIRE_MIN_MEMBERS}: the fewest members that go on; all, so that any loss is an
     * error.
     */
    public Builder minMembers(int members) {
      return set(Variable.MIN_MEMBERS, members);
    }

    /**
     * {@code GRADWIRE_SERVERS}: parameter servers, as {@code host:port,host:port}, through which
     * replicas train in place of the all-reduce. A worker that names neither a master nor a
     * coordinator then dials only these, and can make no collective call.
     */
    public Builder servers(String addresses) {
      return set(Variable.SERVERS, addresses);
    }

    /**
     * {@code GRADWIRE_CONSISTENCY}: of training through servers; {@code sync}, {@code ssp:N} or
     * {@code async}.
     */
    public Builder consistency(String mode) {
      return set(Variable.CONSISTENCY, mode);
    }

    /** {@code GRADWIRE_JOB}: only workers of the same job connect. */
    public Builder job(String name) {
      return set(Variable.JOB, name);
    }

    /**
     * {@code GRADWIRE_SECRET}: 32 characters or more that the whole job shares. With it or a key,
     * all traffic is encrypted and strangers are kept out; beyond loopback one of them is needed.
     */
    public Builder secret(String secret) {
      return set(Variable.SECRET, secret);
    }

    /** {@code GRADWIRE_KEY_FILE}: this worker's own key, in place of a shared secret. */
    public Builder keyFile(Path file) {
      return set(Variable.KEY_FILE, file);
    }

    /** {@code GRADWIRE_ALLOW_FILE}: the keys that it trusts. The file may change at any time. */
    public Builder allowFile(Path file) {
      return set(Variable.ALLOW_FILE, file);
    }

    /** {@code GRADWIRE_INSECURE}: lets it go beyond loopback with neither a secret nor a key. */
    public Builder insecure(boolean insecure) {
      return set(Variable.INSECURE, insecure);
    }

    /**
     * {@code GRADWIRE_RELAYS}: relays, as {@code host:port,host:port}, for the peers that it can
     * neither dial nor be dialled by.
     */
    public Builder relays(String addresses) {
      return set(Variable.RELAYS, addresses);
    }

    /**
     * {@code GRADWIRE_CONNECTIONS}: over how many connections, up to 32, a large transfer to one
     * peer goes. Without it, measurement decides.
     */
    public Builder connections(int count) {
      return set(Variable.CONNECTIONS, count);
    }

    /** {@code GRADWIRE_PEER_TIMEOUT}: how long a peer may send nothing at all; 30 s. */
    public Builder peerTimeout(Duration timeout) {
      return set(Variable.PEER_TIMEOUT, timeout);
    }

    /** {@code GRADWIRE_CALL_TIMEOUT}: how long one call may take; 30 minutes. */
    public Builder callTimeout(Duration timeout) {
      return set(Variable.CALL_TIMEOUT, timeout);
    }

    /**
     * {@code GRADWIRE_JOIN_TIMEOUT}: how long to wait for workers to start or join; 5 minutes, or
     * the call timeout if less.
     */
    public Builder joinTimeout(Duration timeout) {
      return set(Variable.JOIN_TIMEOUT, timeout);
    }

    /** {@code GRADWIRE_BIND}: the {@code host}, {@code host:port} or {@code :port} to listen on. */
    public Builder bind(String address) {
      return set(Variable.BIND, address);
    }

    /** {@code GRADWIRE_ADVERTISE}: the address that peers dial, written as for {@link #bind}. */
    public Builder advertise(String address) {
      return set(Variable.ADVERTISE, address);
    }

    /** {@code GRADWIRE_SITE}: a name that this worker shares with those it has fast links to. */
    public Builder site(String name) {
      return set(Variable.SITE, name);
    }

    /**
     * {@code GRADWIRE_SHARES}: {@code auto} lets members with faster links sum more of a dense
     * all-reduce, and {@code equal} does not. The result is the same.
     */
    public Builder shares(String mode) {
      return set(Variable.SHARES, mode);
    }

    /** {@code GRADWIRE_LINK}: emulates this worker's link, such as {@code 100mbit,50ms}. */
    public Builder link(String link) {
      return set(Variable.LINK, link);
    }

    /** {@code GRADWIRE_TRACE}: a timeline for Perfetto, which all ranks may share. */
    public Builder trace(Path file) {
      return set(Variable.TRACE, file);
    }

    /**
     * {@code GRADWIRE_METRICS_PORT}: serves Prometheus text and a health check on this port plus
     * the worker's {@code LOCAL_RANK}, or with 0 on any. It needs {@code gradwire-metrics}.
     */
    public Builder metricsPort(int port) {
      return set(Variable.METRICS_PORT, port);
    }

    /** {@code GRADWIRE_METRICS_BIND}: the host to serve them on; loopback. */
    public Builder metricsBind(String host) {
      return set(Variable.METRICS_BIND, host);
    }

    /** {@code GRADWIRE_KERNELS}: {@code auto}, {@code scalar}, {@code vector} or {@code cuda}. */
    public Builder kernels(String form) {
      return set(Variable.KERNELS, form);
    }

    /** {@code GRADWIRE_THREADS}: the most threads that one pass over a tensor may use. */
    public Builder threads(int threads) {
      return set(Variable.THREADS, threads);
    }

    /**
     * Blocks until the group has formed, or this worker is connected to a running one. Workers may
     * start in any order.
     *
     * @throws IllegalArgumentException if a setting is missing or malformed
     * @throws UncheckedIOException if a port is taken
     * @throws GradwireException if the group does not form
     */
    public Communicator build() {
      Settings settings = Settings.read(System.getenv(), given);
      try {
        return settings.servers().exclusive() && settings.size() > 1
            ? Outpost.open(settings, Medium.tcp())
            : Member.join(settings, Medium.tcp());
      } catch (GroupLostException e) {
        throw Environment.explain(e, System.getenv());
      }
    }
  }
}
