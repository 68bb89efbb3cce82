package io.gradwire.server.internal.runtime;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.server.ServerClient;
import io.gradwire.server.ServerTensor;
import io.gradwire.server.TensorOptions;
import io.gradwire.server.internal.client.ServerClientConfig;
import io.gradwire.server.internal.client.ServerTensorOpenArguments;
import io.gradwire.server.internal.client.ServerTensorSession;
import io.gradwire.server.internal.config.ConsistencyMode;
import io.gradwire.server.internal.config.ServerShardRange;
import io.gradwire.server.internal.config.ServerTensorDescriptor;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import io.gradwire.transport.internal.runner.ProtocolThread;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The implementation of {@link ServerClient}, with the extra calls that replicas use. It runs all
 * of its tensors' sessions on one {@link ProtocolThread}.
 */
public final class DefaultServerClient implements ServerClient {
  private static final Duration CLOSE_TIMEOUT = Duration.ofSeconds(1);

  private final ServerClientConfig config;
  private final Transport transport;
  private final ServerProtocolEnvironment environment;
  private final Set<RemoteTensor> tensors = ConcurrentHashMap.newKeySet();
  private final Runnable stop = this::close;
  private volatile @Nullable Throwable failure;

  /** The worker whose transport and telemetry this client uses, or null for a standalone client. */
  final @Nullable WorkerContext worker;

  private DefaultServerClient(
      ServerClientConfig config,
      @Nullable WorkerContext worker,
      Function<Runnable, Transport> transportFactory) {
    this.config = config;
    this.worker = worker;
    transport = transportFactory.apply(stop);
    environment = new ServerProtocolEnvironment(transport);
    environment.start("gradwire-client", new ClientHandler());
  }

  /** Creates a standalone client with its own transport. */
  public static DefaultServerClient of(WorkerSettings settings, ChannelProvider channelProvider) {
    if (!settings.serverSettings().hasServers()) {
      throw new IllegalArgumentException(
          "no parameter servers are configured; set GRADWIRE_SERVERS to host:port,host:port, or"
              + " call servers() on the builder");
    }
    return new DefaultServerClient(
        ServerClientConfig.of(settings, settings.rank()),
        null,
        stop -> new NettyTransport(settings.transport(), channelProvider));
  }

  /** Creates a client that shares a worker's transport and closes with the worker. */
  public static DefaultServerClient of(WorkerContext worker) {
    ServerClientConfig config = ServerClientConfig.of(worker.settings(), worker.rank());
    return new DefaultServerClient(config, worker, worker::borrowTransport);
  }

  private final class ClientHandler implements ProtocolThread.Handler {
    @Override
    public void react() {
      tensors.forEach(tensor -> tensor.session.react());
    }

    @Override
    public void tick() {
      tensors.forEach(tensor -> tensor.session.tick());
    }

    @Override
    public void stopped(@Nullable Throwable cause) {
      failure = cause;
      tensors.forEach(tensor -> tensor.session.close(stoppedError(cause)));
    }
  }

  static IllegalStateException stoppedError(@Nullable Throwable cause) {
    String state = cause == null ? "is closed" : "has failed: " + ErrorText.reason(cause);
    return new IllegalStateException("the client of the parameter servers " + state, cause);
  }

  /** Runs work on the protocol thread. The result fails if that thread has stopped. */
  <T> CompletableFuture<T> submit(Supplier<T> work) {
    CompletableFuture<T> result = new CompletableFuture<>();
    Runnable ifStopped = () -> result.completeExceptionally(stoppedError(failure));
    return result.completeAsync(work, task -> environment.post(task, ifStopped));
  }

  int rank() {
    return config.rank();
  }

  void removeTensor(RemoteTensor tensor) {
    tensors.remove(tensor);
  }

  private RemoteTensor newTensor(String name) {
    ServerTensorDescriptor.requireName(name);
    ServerTensorSession session =
        new ServerTensorSession(name, config, environment, System::nanoTime);
    RemoteTensor tensor = new RemoteTensor(this, session, name);
    tensors.add(tensor);
    return tensor;
  }

  public RemoteTensor open(String name, ServerTensorOpenArguments options) {
    RemoteTensor tensor = newTensor(name);
    try {
      tensor.open(options);
      return tensor;
    } catch (RuntimeException | Error e) {
      tensor.close();
      throw e;
    }
  }

  private RemoteTensor create(
      String name, Layout layout, @Nullable Tensor values, TensorOptions options) {
    ServerTensorDescriptor descriptor =
        new ServerTensorDescriptor(
            layout,
            options.pushes(),
            options.pulls(),
            ConsistencyMode.parse(options.consistency()),
            UpdateRuleSpec.parse(options.rule()),
            List.of());
    if (values != null) {
      PartView.requireLength(layout, values);
      if (descriptor.isAveragingOnly()) {
        throw new IllegalArgumentException(
            "under sync the rule mean keeps only the last round's mean, so \""
                + name
                + "\" takes no initial values; leave them out, or choose a rule such as sgd");
      }
      requireFinite(name, layout, values);
    }
    return open(
        name,
        new ServerTensorOpenArguments(
            descriptor, values, 0, 0, options.workers(), options.workers()));
  }

  private void requireFinite(String name, Layout layout, Tensor values) {
    try (Kernels kernels = config.kernels().open()) {
      kernels.useDeviceOf(values);
      if (!(kernels.maxMagnitude(ServerShardRange.of(layout, 0, 1).nonFrozen().view(values))
          <= UpdateRuleSpec.MAX_VALUE)) {
        throw new NonFiniteException(
            "the initial values of \""
                + name
                + "\" hold NaN, infinity or a number beyond 1e24, which no update could correct;"
                + " check how they were made, or mark their part FROZEN");
      }
    }
  }

  @Override
  public ServerTensor init(String name, Layout layout, TensorOptions options) {
    return create(name, layout, null, options);
  }

  @Override
  public RemoteTensor init(String name, Layout layout, Tensor values, TensorOptions options) {
    return create(name, layout, requireNonNull(values, "values"), options);
  }

  @Override
  public ServerTensor open(String name) {
    return open(name, ServerTensorOpenArguments.EXISTING);
  }

  @Override
  public void delete(String name) {
    try (RemoteTensor tensor = newTensor(name)) {
      tensor.call("delete", ServerTensorSession::delete);
    }
  }

  @Override
  public long bytesSent() {
    return environment.bytesSent();
  }

  @Override
  public long bytesReceived() {
    return environment.bytesReceived();
  }

  @Override
  public void close() {
    environment.stop();
    tensors.forEach(RemoteTensor::close);
    if (worker == null) {
      transport.close(CLOSE_TIMEOUT);
    } else {
      worker.returnTransport(stop);
    }
  }
}
