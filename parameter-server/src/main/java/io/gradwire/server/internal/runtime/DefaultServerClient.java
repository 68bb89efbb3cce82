package io.gradwire.server.internal.runtime;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.watch.GroupTelemetry;
import io.gradwire.server.ServerClient;
import io.gradwire.server.ServerTensor;
import io.gradwire.server.TensorOptions;
import io.gradwire.server.internal.client.OpenOptions;
import io.gradwire.server.internal.client.ServerClientConfig;
import io.gradwire.server.internal.client.TensorSession;
import io.gradwire.server.internal.config.ConsistencyMode;
import io.gradwire.server.internal.config.ShardRange;
import io.gradwire.server.internal.config.TensorDescriptor;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import io.gradwire.transport.internal.runner.ProtocolThread;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * The implementation of {@link ServerClient}, with the extra calls that replicas use. It runs all
 * of its tensors' sessions on one {@link ProtocolThread}.
 */
public final class DefaultServerClient implements ServerClient {
  private static final Duration CLOSE_TIMEOUT = Duration.ofSeconds(1);

  private final ServerClientConfig config;
  private final ServerEnvironment environment;
  private final Runnable onClose;
  private final Set<RemoteTensor> tensors = ConcurrentHashMap.newKeySet();
  private final Runnable stop = this::close;
  private volatile @Nullable RuntimeException stopReason;

  /** The worker's telemetry, or null for a standalone client. */
  final @Nullable GroupTelemetry telemetry;

  /** Runs before each push of an update. */
  final Runnable onStep;

  private DefaultServerClient(
      ServerClientConfig config,
      @Nullable GroupTelemetry telemetry,
      Runnable onStep,
      Function<Runnable, Transport> transportFactory,
      BiConsumer<Runnable, Transport> release) {
    this.config = config;
    this.telemetry = telemetry;
    this.onStep = onStep;
    Transport transport = transportFactory.apply(stop);
    onClose = () -> release.accept(stop, transport);
    environment = new ServerEnvironment(transport);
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
        () -> {},
        stop -> new NettyTransport(settings.transport(), channelProvider),
        (stop, transport) -> transport.close(CLOSE_TIMEOUT));
  }

  /** Creates a client that shares a worker's transport and closes with the worker. */
  public static DefaultServerClient of(WorkerContext workerContext) {
    return new DefaultServerClient(
        ServerClientConfig.of(workerContext.settings(), workerContext.rank()),
        workerContext.telemetry(),
        workerContext::onServerStep,
        workerContext::borrowTransport,
        (stop, transport) -> workerContext.returnTransport(stop));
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
      RuntimeException reason =
          cause == null
              ? new IllegalStateException("the client of the parameter servers is closed")
              : new IllegalStateException(
                  "the client of the parameter servers has failed: " + ErrorText.reason(cause),
                  cause);
      stopReason = reason;
      tensors.forEach(tensor -> tensor.session.close(reason));
    }
  }

  /**
   * Runs an action on the protocol thread. If that thread has stopped, passes the reason to {@code
   * ifStopped}.
   */
  void post(Runnable action, Consumer<RuntimeException> ifStopped) {
    environment.post(
        action,
        () ->
            ifStopped.accept(
                Objects.requireNonNullElseGet(
                    stopReason,
                    () ->
                        new IllegalStateException(
                            "the client of the parameter servers is closed"))));
  }

  int rank() {
    return config.rank();
  }

  void removeTensor(RemoteTensor tensor) {
    tensors.remove(tensor);
  }

  private RemoteTensor newTensor(String name) {
    RemoteTensor tensor =
        new RemoteTensor(
            this,
            new TensorSession(
                TensorDescriptor.requireName(name), config, environment, System::nanoTime),
            name);
    tensors.add(tensor);
    return tensor;
  }

  public RemoteTensor open(String name, OpenOptions options) {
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
    TensorDescriptor descriptor =
        new TensorDescriptor(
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
        name, new OpenOptions(descriptor, values, 0, 0, options.workers(), options.workers()));
  }

  private void requireFinite(String name, Layout layout, Tensor values) {
    try (Kernels kernels = config.kernels().open()) {
      kernels.useDeviceOf(values);
      if (!(kernels.maxMagnitude(ShardRange.of(layout, 0, 1).nonFrozen().view(values))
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
  public ServerTensor init(String name, Layout layout, Tensor values, TensorOptions options) {
    return create(name, layout, requireNonNull(values, "values"), options);
  }

  @Override
  public ServerTensor open(String name) {
    return open(name, OpenOptions.EXISTING);
  }

  @Override
  public void delete(String name) {
    try (RemoteTensor tensor = newTensor(name)) {
      tensor.call("delete", session -> session.delete().thenApply(unused -> true));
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
    onClose.run();
  }
}
