package io.gradwire.server;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.settings.Variable;
import io.gradwire.server.internal.run.Client;
import io.gradwire.transport.internal.netty.Medium;
import java.nio.file.Path;
import java.time.Duration;
import java.util.EnumMap;
import java.util.Map;

/**
 * A process's link to the parameter servers. It only dials out. Any thread may use it. Do not
 * implement it; later versions add methods.
 *
 * <pre>{@code
 * try (ServerClient client = ServerClient.fromEnvironment();
 *     ServerTensor model = client.init("model", layout, weights, options)) {
 *   model.pull(weights);
 *   while (training) {
 *     model.pushPull(gradientAt(weights), examples, weights);
 *   }
 * }
 * }</pre>
 */
public interface ServerClient extends AutoCloseable {
  /** A client of the servers that {@code GRADWIRE_SERVERS} lists. */
  static ServerClient fromEnvironment() {
    return builder().build();
  }

  static Builder builder() {
    return new Builder();
  }

  /** Like {@link #init(String, Layout, Tensor, TensorOptions)}, with zeros. */
  ServerTensor init(String name, Layout layout, TensorOptions options);

  /**
   * Opens a tensor, and creates it with these values if no client has done so. Pull to get the ones
   * that were taken. Each server holds one range of it.
   *
   * @param name 1 to 200 characters
   * @throws MismatchException if it exists with another layout or other options
   * @throws NonFiniteException if a value that is not frozen is NaN, infinite or beyond 1e24
   * @throws IllegalStateException if a server is at one of its limits
   * @throws GroupLostException if a server cannot be reached within the join timeout
   */
  ServerTensor init(String name, Layout layout, Tensor values, TensorOptions options);

  /**
   * Opens a tensor with the layout and options that it has.
   *
   * @throws IllegalArgumentException if there is none of that name
   */
  ServerTensor open(String name);

  /**
   * Removes a tensor from the servers and their disks, if it is there. Its clients' calls then
   * fail.
   */
  void delete(String name);

  /** All that this client has written to its sockets. */
  long bytesSent();

  /** All that it has read from them. */
  long bytesReceived();

  /**
   * Closes its tensors, and frees every thread and buffer. Another thread may call it to end a
   * blocked call.
   */
  @Override
  void close();

  /** Settings. One that is not given here comes from its environment variable, or its default. */
  final class Builder {
    private final Map<Variable, String> given = new EnumMap<>(Variable.class);

    private Builder() {}

    private Builder set(Variable variable, Object value) {
      given.put(variable, variable.spell(value));
      return this;
    }

    /**
     * {@code GRADWIRE_SERVERS}: {@code host:port,host:port}, in the same order for every client.
     */
    public Builder servers(String addresses) {
      return set(Variable.SERVERS, addresses);
    }

    /**
     * {@code RANK}: names this worker in receipts and errors, and orders the sum of a round; 0.
     * Clients may share one.
     */
    public Builder rank(int rank) {
      return set(Variable.RANK, rank);
    }

    /** {@code GRADWIRE_JOB}: that of the servers. */
    public Builder job(String name) {
      return set(Variable.JOB, name);
    }

    /**
     * {@code GRADWIRE_PEER_TIMEOUT}: how long a server may send nothing at all before it is dialled
     * again; 30 s.
     */
    public Builder peerTimeout(Duration timeout) {
      return set(Variable.PEER_TIMEOUT, timeout);
    }

    /** {@code GRADWIRE_CALL_TIMEOUT}: how long one call may take; 30 minutes. */
    public Builder callTimeout(Duration timeout) {
      return set(Variable.CALL_TIMEOUT, timeout);
    }

    /**
     * {@code GRADWIRE_JOIN_TIMEOUT}: how long to wait for a server to start or restart, and for the
     * first workers; 5 minutes, or the call timeout if less.
     */
    public Builder joinTimeout(Duration timeout) {
      return set(Variable.JOIN_TIMEOUT, timeout);
    }

    /** {@code GRADWIRE_SECRET}: see {@link io.gradwire.Communicator.Builder#secret}. */
    public Builder secret(String secret) {
      return set(Variable.SECRET, secret);
    }

    /** {@code GRADWIRE_KEY_FILE}: this client's own key, in place of a shared secret. */
    public Builder keyFile(Path file) {
      return set(Variable.KEY_FILE, file);
    }

    /** {@code GRADWIRE_ALLOW_FILE}: the keys of its servers. The file may change at any time. */
    public Builder allowFile(Path file) {
      return set(Variable.ALLOW_FILE, file);
    }

    /** {@code GRADWIRE_INSECURE}: lets it go beyond loopback with neither a secret nor a key. */
    public Builder insecure(boolean insecure) {
      return set(Variable.INSECURE, insecure);
    }

    /** {@code GRADWIRE_LINK}: emulates this client's link, such as {@code 100mbit,50ms}. */
    public Builder link(String link) {
      return set(Variable.LINK, link);
    }

    /**
     * Dials nothing yet.
     *
     * @throws IllegalArgumentException if a setting is missing or malformed
     */
    public ServerClient build() {
      return Client.of(Settings.readAlone(System.getenv(), given), Medium.tcp());
    }
  }
}
