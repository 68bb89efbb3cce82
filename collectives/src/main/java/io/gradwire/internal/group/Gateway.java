package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.watch.Audience;
import io.gradwire.internal.watch.Observer;
import io.gradwire.internal.watch.Watch;
import io.gradwire.transport.internal.Transport;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Gives other gradwire modules what they need from a worker's communicator: its settings, its telemetry and a transport to its parameter servers. Any thread may use it. */
public final class Gateway {
  private final Settings settings;
  private final int rank;
  private final Watch watch;
  private final Supplier<Transport> transports;
  private final Runnable onStep;
  private final Set<Runnable> users = new LinkedHashSet<>();
  private final Map<Class<?>, Object> attachments = new HashMap<>();
  private final @Nullable Transport shared;
  private @Nullable Transport own;
  private int models;
  private boolean closed;

  /** Uses the group's transport, and thus its emulated link and its byte counts. If {@code shared} is null, it creates its own transport on first use. */
  Gateway(
      Settings settings,
      int rank,
      Watch watch,
      @Nullable Transport shared,
      Supplier<Transport> transports,
      Runnable onStep) {
    this.onStep = onStep;
    this.watch = watch;
    this.settings = settings;
    this.rank = rank;
    this.shared = shared;
    this.transports = transports;
  }

  /** Creates the world's communicator with the observers that the settings ask for. */
  static <T extends Communicator> T watched(Settings settings, Function<Audience, T> maker) {
    Audience audience = Audience.of(settings);
    try {
      T world = maker.apply(audience);
      audience.joined(
          new Observer.Worker(world.rank(), world::bytesSent, of(world)::bytesReceived));
      return world;
    } catch (RuntimeException | Error e) {
      audience.close();
      throw e;
    }
  }

  /** The worker begins a training step with data of its own. */
  public void stepBegins() {
    onStep.run();
  }

  public Watch watch() {
    return watch;
  }

  public static Gateway of(Communicator world) {
    return world instanceof Outpost outpost ? outpost.gateway() : Member.of(world).gateway();
  }

  public Settings settings() {
    return settings;
  }

  public int rank() {
    return rank;
  }

  /** Returns this communicator's single instance of a type, creating it on first use. Other modules keep their state here. */
  public synchronized <T> T attachment(Class<T> type, Supplier<T> maker) {
    return type.cast(attachments.computeIfAbsent(type, unused -> maker.get()));
  }

  /** Returns the name for the next replica's tensor. Workers attach their models in the same order, so the names agree. */
  public synchronized String nextModel() {
    return ++models == 1 ? "model" : "model #" + models;
  }

  /** Lends the transport. {@code stop} runs if the worker closes or leaves before {@link #giveBack} is called. */
  public synchronized Transport borrow(Runnable stop) {
    if (closed) {
      throw new IllegalStateException("the communicator is closed");
    }
    users.add(stop);
    if (shared == null && own == null) {
      own = transports.get();
    }
    return shared != null ? shared : requireNonNull(own);
  }

  /** {@code stop} runs if the worker closes or leaves before {@link #giveBack}. */
  public synchronized void onClose(Runnable stop) {
    users.add(stop);
  }

  public synchronized void giveBack(Runnable stop) {
    users.remove(stop);
  }

  /** Returns the bytes sent to servers on a transport other than the group's. */
  synchronized long ownBytesSent() {
    return own == null ? 0 : own.bytesSent();
  }

  /** Returns all bytes that the worker has read from its sockets, including the group's. */
  public synchronized long bytesReceived() {
    Transport transport = shared != null ? shared : own;
    return transport == null ? 0 : transport.bytesReceived();
  }

  void close() {
    List<Runnable> running;
    Transport made;
    synchronized (this) {
      closed = true;
      running = List.copyOf(users);
      made = own;
    }
    running.forEach(Runnable::run);
    if (made != null) {
      made.close(Station.LAST_WORDS);
    }
  }
}
