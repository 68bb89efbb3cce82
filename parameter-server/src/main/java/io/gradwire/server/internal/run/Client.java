package io.gradwire.server.internal.run;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.group.Gateway;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.watch.Watch;
import io.gradwire.server.ServerClient;
import io.gradwire.server.ServerTensor;
import io.gradwire.server.TensorOptions;
import io.gradwire.server.internal.client.Opening;
import io.gradwire.server.internal.client.Post;
import io.gradwire.server.internal.client.Session;
import io.gradwire.server.internal.terms.Consistency;
import io.gradwire.server.internal.terms.Declaration;
import io.gradwire.server.internal.terms.Range;
import io.gradwire.server.internal.terms.Rule;
import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.netty.Medium;
import io.gradwire.transport.internal.netty.NettyTransport;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** The implementation of {@link ServerClient}, with the extra calls that replicas use. It runs all of its tensors' sessions on one {@link Loop}. */
public final class Client implements ServerClient {
  private static final Duration LAST_WORDS = Duration.ofSeconds(1);

  private final Post post;
  private final Loop loop;
  private final Runnable onClose;
  private final Set<Handle> handles = ConcurrentHashMap.newKeySet();
  private final Runnable stop = this::close;
  private volatile @Nullable RuntimeException ending;

  /** The worker's telemetry, or null for a standalone client. */
  final @Nullable Watch watch;

  /** Runs before each push of an update. */
  final Runnable onStep;

  private Client(
      Post post,
      @Nullable Watch watch,
      Runnable onStep,
      Function<Runnable, Transport> transports,
      BiConsumer<Runnable, Transport> release) {
    this.post = post;
    this.watch = watch;
    this.onStep = onStep;
    Transport transport = transports.apply(stop);
    onClose = () -> release.accept(stop, transport);
    loop = new Loop(transport);
    loop.start("gradwire-client", new Attending());
  }

  /** Creates a standalone client with its own transport. */
  public static Client of(Settings settings, Medium medium) {
    if (!settings.servers().areSet()) {
      throw new IllegalArgumentException(
          "no parameter servers are configured; set GRADWIRE_SERVERS to host:port,host:port, or call servers() on"
              + " the builder");
    }
    return new Client(
        Post.of(settings, settings.rank()),
        null,
        () -> {},
        stop -> new NettyTransport(settings.transport(), medium),
        (stop, transport) -> transport.close(LAST_WORDS));
  }

  /** Creates a client that shares a worker's transport and closes with the worker. */
  public static Client of(Gateway gateway) {
    return new Client(
        Post.of(gateway.settings(), gateway.rank()),
        gateway.watch(),
        gateway::stepBegins,
        gateway::borrow,
        (stop, transport) -> gateway.giveBack(stop));
  }

  private final class Attending implements Loop.Program {
    @Override
    public void react() {
      handles.forEach(handle -> handle.session.react());
    }

    @Override
    public void tick() {
      handles.forEach(handle -> handle.session.tick());
    }

    @Override
    public void stopped(@Nullable Throwable cause) {
      RuntimeException reason =
          cause == null
              ? new IllegalStateException("the client of the parameter servers is closed")
              : new IllegalStateException(
                  "the client of the parameter servers has failed: " + Addresses.reason(cause),
                  cause);
      ending = reason;
      handles.forEach(handle -> handle.session.close(reason));
    }
  }

  /** Runs an action on the protocol thread. If that thread has stopped, passes the reason to {@code ifStopped}. */
  void post(Runnable action, Consumer<RuntimeException> instead) {
    loop.post(
        action,
        () ->
            instead.accept(
                Objects.requireNonNullElseGet(
                    ending,
                    () ->
                        new IllegalStateException(
                            "the client of the parameter servers is closed"))));
  }

  int rank() {
    return post.rank();
  }

  void forget(Handle handle) {
    handles.remove(handle);
  }

  private Handle handle(String name) {
    Handle handle =
        new Handle(
            this, new Session(Declaration.requireName(name), post, loop, System::nanoTime), name);
    handles.add(handle);
    return handle;
  }

  public Handle open(String name, Opening opening) {
    Handle handle = handle(name);
    try {
      handle.open(opening);
      return handle;
    } catch (RuntimeException | Error e) {
      handle.close();
      throw e;
    }
  }

  private Handle create(
      String name, Layout layout, @Nullable Tensor values, TensorOptions options) {
    Declaration declaration =
        new Declaration(
            layout,
            options.pushes(),
            options.pulls(),
            Consistency.parse(options.consistency()),
            Rule.parse(options.rule()),
            List.of());
    if (values != null) {
      PartView.requireFit(layout, values);
      if (declaration.isReplaced()) {
        throw new IllegalArgumentException(
            "under sync the rule mean keeps only the last round's mean, so \""
                + name
                + "\" takes no initial values; leave them out, or choose a rule such as sgd");
      }
      requireFinite(name, layout, values);
    }
    return open(name, new Opening(declaration, values, 0, 0, options.workers(), options.workers()));
  }

  private void requireFinite(String name, Layout layout, Tensor values) {
    try (Kernels kernels = post.kernels().open()) {
      kernels.follow(values);
      if (!(kernels.maxMagnitude(Range.of(layout, 0, 1).live().in(values)) <= Rule.MAX_VALUE)) {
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
    return open(name, Opening.EXISTING);
  }

  @Override
  public void delete(String name) {
    try (Handle handle = handle(name)) {
      handle.call("delete", session -> session.delete().thenApply(unused -> true));
    }
  }

  @Override
  public long bytesSent() {
    return loop.bytesSent();
  }

  @Override
  public long bytesReceived() {
    return loop.bytesReceived();
  }

  @Override
  public void close() {
    loop.stop();
    handles.forEach(Handle::close);
    onClose.run();
  }
}
