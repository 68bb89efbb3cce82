package io.gradwire.experiments.bench.crowd;

import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.server.ServerClient;
import io.gradwire.server.ServerTensor;
import io.gradwire.server.TensorOptions;
import io.gradwire.server.internal.runtime.DefaultServerClient;
import io.gradwire.transport.internal.netty.ChannelProvider;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BooleanSupplier;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Simulates many parameter server clients for {@code bench crowd}. They push small integers to one
 * tensor as fast as they can, each with its own connection, identity and thread. A push is counted
 * once, when it is acknowledged, however often it had to be resent.
 */
public final class ServerLoadGenerator implements AutoCloseable {
  private static final String TENSOR_NAME = "sum";
  private static final int MAX_MAGNITUDE = 3;

  /**
   * The number of {@link ServerClient}s that the simulated clients share. Each has timers, and a
   * thousand sets of those would overload a small machine.
   */
  private static final int TRANSPORTS = 2;

  private static final long STACK_BYTES = 256 << 10;
  private static final long POLL_NS = TimeUnit.MILLISECONDS.toNanos(20);

  /**
   * This also bounds every wait in this class, because a client whose call times out fails the
   * whole run.
   */
  private static final String CALL_TIMEOUT = "3m";

  /**
   * Compares the final tensor with the clients' own counts.
   *
   * @param applied the server's count of updates
   * @param wrong the number of elements that differ from the sum of the acknowledged pushes
   */
  public record SumCheck(long acknowledged, long applied, long wrong) {
    public boolean isExact() {
      return wrong == 0 && applied == acknowledged;
    }
  }

  private final int length;
  private final AtomicLongArray pushes;
  private final AtomicLongArray sum;
  private final List<ServerClient> clients = new ArrayList<>();
  private final List<Thread> threads = new ArrayList<>();
  private final AtomicReference<@Nullable Throwable> failure = new AtomicReference<>();
  private volatile boolean stopping;

  public ServerLoadGenerator(String server, int size, int length) {
    for (int rank = 0; rank < TRANSPORTS; rank++) {
      // The Vector API gains nothing on such a short tensor, and is slow until it has been
      // compiled.
      Map<SettingKey, String> given =
          Map.of(
              SettingKey.SERVERS,
              server,
              SettingKey.RANK,
              Integer.toString(rank),
              SettingKey.CALL_TIMEOUT,
              CALL_TIMEOUT,
              SettingKey.KERNELS,
              "scalar");
      clients.add(
          DefaultServerClient.of(
              WorkerSettings.readWithoutGroup(System.getenv(), given), ChannelProvider.tcp()));
    }
    this.length = length;
    pushes = new AtomicLongArray(size);
    sum = new AtomicLongArray(length);
  }

  /** Starts the clients, and returns once each has had a push acknowledged. */
  public void join() throws InterruptedException {
    CountDownLatch opened = new CountDownLatch(pushes.length());
    for (int rank = 0; rank < pushes.length(); rank++) {
      int clientRank = rank;
      Thread thread =
          new Thread(null, () -> run(clientRank, opened), "gradwire-crowd", STACK_BYTES);
      thread.setDaemon(true);
      threads.add(thread);
      thread.start();
    }
    awaitEach(new long[pushes.length()], 1);
  }

  private void run(int rank, CountDownLatch opened) {
    try {
      ServerTensor tensor;
      try {
        tensor =
            clients
                .get(rank % TRANSPORTS)
                .init(
                    TENSOR_NAME,
                    Layout.flat(length),
                    TensorOptions.defaults().consistency("async").rule("sum"));
      } finally {
        opened.countDown();
      }
      // Otherwise the first clients would use up the cores that the rest need to start.
      opened.await();
      SplittableRandom random = new SplittableRandom(rank);
      float[] update = new float[length];
      while (!stopping) {
        // The values have mean 0, so the sum stays far below 2^24, where fp32 would begin to round.
        for (int i = 0; i < length; i++) {
          update[i] = random.nextInt(-MAX_MAGNITUDE, MAX_MAGNITUDE + 1);
        }
        tensor.push(Tensor.wrap(update), 1);
        for (int i = 0; i < length; i++) {
          sum.addAndGet(i, (long) update[i]);
        }
        pushes.incrementAndGet(rank);
      }
    } catch (InterruptedException | RuntimeException | OutOfMemoryError e) {
      failure.compareAndSet(null, e);
    }
  }

  public long acknowledged() {
    return IntStream.range(0, pushes.length()).mapToLong(pushes::get).sum();
  }

  /** Waits until a total of {@code count} pushes have been acknowledged. */
  public void awaitAcknowledged(long count) throws InterruptedException {
    await(() -> acknowledged() >= count);
  }

  /** Waits until every client has completed a push that began after this call. */
  public void awaitAllClients() throws InterruptedException {
    awaitEach(IntStream.range(0, pushes.length()).mapToLong(pushes::get).toArray(), 2);
  }

  private void awaitEach(long[] before, int more) throws InterruptedException {
    await(
        () ->
            IntStream.range(0, before.length)
                .allMatch(rank -> pushes.get(rank) >= before[rank] + more));
  }

  private void await(BooleanSupplier condition) throws InterruptedException {
    while (true) {
      boolean met = condition.getAsBoolean();
      Throwable cause = failure.get();
      if (cause != null) {
        throw new IllegalStateException("a client has failed: " + cause.getMessage(), cause);
      } else if (met) {
        return;
      }
      TimeUnit.NANOSECONDS.sleep(POLL_NS);
    }
  }

  /** Waits for the pushes in flight, then reads the tensor through a new client and checks it. */
  public SumCheck finish() throws InterruptedException {
    stopping = true;
    await(() -> threads.stream().noneMatch(Thread::isAlive));
    float[] values = new float[length];
    long applied = clients.get(0).open(TENSOR_NAME).pull(Tensor.wrap(values));
    long wrong =
        IntStream.range(0, length).filter(i -> (double) values[i] != (double) sum.get(i)).count();
    return new SumCheck(acknowledged(), applied, wrong);
  }

  @Override
  public void close() {
    stopping = true;
    clients.forEach(ServerClient::close);
  }
}
