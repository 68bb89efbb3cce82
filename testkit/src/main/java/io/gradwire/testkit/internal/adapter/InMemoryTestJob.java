package io.gradwire.testkit.internal.adapter;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.ServerOnlyCommunicator;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.server.ParameterServer;
import io.gradwire.server.internal.handler.ServerLimits;
import io.gradwire.server.internal.runtime.DefaultParameterServer;
import io.gradwire.transport.internal.netty.ChannelProvider;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * A job of two workers that run on threads and talk over in-memory channels. It opens no socket,
 * and reads no environment variable.
 */
public final class InMemoryTestJob implements AutoCloseable {
  public static final int SIZE = 2;

  /** No test model comes near these limits. */
  private static final ServerLimits SERVER_LIMITS =
      new ServerLimits(16, 1L << 30, 16, 16, Duration.ofSeconds(30).toNanos());

  private static final long SERVER_BUFFER_BYTES = 64 << 20;

  private final ChannelProvider channels = ChannelProvider.memory();
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final Map<String, String> variables = new HashMap<>();
  private @Nullable ParameterServer server;

  private InMemoryTestJob() {
    variables.put("WORLD_SIZE", "" + SIZE);
    variables.put("GRADWIRE_CALL_TIMEOUT", "1m");
    variables.put("GRADWIRE_THREADS", "1");
  }

  /** A job whose workers form a group, which goes on while it has {@code minMembers}. */
  public static InMemoryTestJob ofGroup(int minMembers) {
    InMemoryTestJob job = new InMemoryTestJob();
    job.variables.put("MASTER_ADDR", "127.0.0.1");
    job.variables.put("MASTER_PORT", "29500");
    job.variables.put("GRADWIRE_MIN_MEMBERS", "" + minMembers);
    return job;
  }

  /** A job whose workers train through one parameter server. */
  public static InMemoryTestJob ofServer(String consistency) {
    InMemoryTestJob job = new InMemoryTestJob();
    job.server =
        new DefaultParameterServer(
            WorkerSettings.readWithoutGroup(Map.of(), Map.of()),
            new HostPort("127.0.0.1", 0),
            null,
            SERVER_LIMITS,
            SERVER_BUFFER_BYTES,
            job.channels);
    job.variables.put("GRADWIRE_SERVERS", "127.0.0.1:" + job.server.port());
    job.variables.put("GRADWIRE_CONSISTENCY", consistency);
    return job;
  }

  /** Starts one worker, whose communicator closes when the work ends. */
  public Future<?> start(int rank, Consumer<Communicator> work) {
    WorkerSettings settings = WorkerSettings.read(variables, Map.of(SettingKey.RANK, "" + rank));
    return threads.submit(
        () -> {
          try (Communicator world =
              server == null
                  ? GroupCommunicator.join(settings, channels)
                  : ServerOnlyCommunicator.open(settings, channels)) {
            work.accept(world);
          }
        });
  }

  /** Runs the work on every rank, and waits for it. */
  public void run(Consumer<Communicator> work) {
    await(IntStream.range(0, SIZE).<Future<?>>mapToObj(rank -> start(rank, work)).toList());
  }

  /** Waits for workers. It reports all their failures, since one is usually the others' cause. */
  public static void await(List<Future<?>> workers) {
    List<Throwable> failures = new ArrayList<>();
    for (Future<?> worker : workers) {
      try {
        worker.get();
      } catch (ExecutionException e) {
        failures.add(requireNonNull(e.getCause()));
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
        failures.add(e);
      }
    }
    if (!failures.isEmpty()) {
      throw new AssertionError("workers have failed with " + failures, failures.get(0));
    }
  }

  @Override
  public void close() {
    threads.shutdownNow();
    if (server != null) {
      server.close();
    }
  }
}
