package io.gradwire.server;

import io.gradwire.EndpointBuilder;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.server.internal.runtime.DefaultServerClient;
import io.gradwire.transport.internal.netty.ChannelProvider;
import java.time.Duration;

/**
 * A process's client for the parameter servers. It only dials out, and listens on no port. Any
 * thread may use it. Do not implement this interface; later versions add methods.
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
  /** Creates a client for the servers that {@code GRADWIRE_SERVERS} lists. */
  static ServerClient fromEnvironment() {
    return builder().build();
  }

  static Builder builder() {
    return new Builder();
  }

  /**
   * Like {@link #init(String, Layout, Tensor, TensorOptions)}, with zeros as the initial values.
   */
  ServerTensor init(String name, Layout layout, TensorOptions options);

  /**
   * Opens a tensor, and creates it if it does not exist. Each server holds one range of the tensor.
   * If several clients call this, the servers take the values of only one, so pull before training.
   *
   * @param name 1 to 200 characters
   * @param values the initial values, which are only read, and only during this call
   * @throws MismatchException if the tensor exists with another layout or other options
   * @throws NonFiniteException if a value that is not frozen is NaN, infinite or beyond 1e24
   * @throws IllegalStateException if a server is at one of its limits
   * @throws GroupLostException if a server cannot be reached within the join timeout
   */
  ServerTensor init(String name, Layout layout, Tensor values, TensorOptions options);

  /**
   * Opens an existing tensor, with the layout and options that it was created with.
   *
   * @throws IllegalArgumentException if no tensor has that name
   */
  ServerTensor open(String name);

  /**
   * Removes a tensor from the servers and their disks, if it exists. Calls by clients that have it
   * open then fail.
   */
  void delete(String name);

  /** The total number of bytes that this client has written to its sockets. */
  long bytesSent();

  /** The total number of bytes that this client has read from its sockets. */
  long bytesReceived();

  /**
   * Closes this client's tensors, and releases its threads and buffers. Another thread may call
   * this to end a blocked call.
   */
  @Override
  void close();

  /** Configures a client. */
  final class Builder extends EndpointBuilder<Builder> {

    private Builder() {}

    /**
     * {@code GRADWIRE_SERVERS}: {@code host:port,host:port}, in the same order for every client.
     */
    public Builder servers(String addresses) {
      return set(SettingKey.SERVERS.key(), addresses);
    }

    /**
     * {@code RANK}: identifies this worker in receipts and errors, and sets its position in a
     * round's sum. The default is 0. Several clients may have the same rank.
     */
    public Builder rank(int rank) {
      return set(SettingKey.RANK.key(), rank);
    }

    /** {@code GRADWIRE_CALL_TIMEOUT}: how long one call may take. The default is 30 minutes. */
    public Builder callTimeout(Duration timeout) {
      return set(SettingKey.CALL_TIMEOUT.key(), timeout);
    }

    /**
     * {@code GRADWIRE_JOIN_TIMEOUT}: how long to wait for a server to start or restart, and for the
     * initial workers to arrive. The default is 5 minutes, or the call timeout if that is shorter.
     */
    public Builder joinTimeout(Duration timeout) {
      return set(SettingKey.JOIN_TIMEOUT.key(), timeout);
    }

    /**
     * Creates the client, which connects only when a tensor is opened or deleted.
     *
     * @throws IllegalArgumentException if a setting is missing or malformed
     */
    public ServerClient build() {
      return DefaultServerClient.of(
          WorkerSettings.readWithoutGroup(System.getenv(), SettingKey.index(variables())),
          ChannelProvider.tcp());
    }
  }
}
