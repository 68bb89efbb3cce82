package io.gradwire.djl;

import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.engine.Engine;
import io.gradwire.Communicator;
import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.CoordinatorServer;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import io.netty.buffer.UnpooledByteBufAllocator;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.io.PrintWriter;
import java.io.Serializable;
import java.io.StringWriter;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.IntStream;

/**
 * Runs each worker in its own JVM, because the engine has one random generator for a whole JVM. The
 * JVMs run the lambdas that they are sent. Idle ones pass from one test class to the next, and exit
 * with the test JVM.
 */
final class WorkerJvms implements AutoCloseable {
  /** The code of one rank. It may capture only serializable values. */
  interface Work<T> extends Serializable {
    T run(Communicator world) throws Exception;
  }

  private record Job(int rank, int size, int minMembers, int port, Work<?> work)
      implements Serializable {}

  private record Failure(String trace) implements Serializable {}

  /** The byte that precedes each message. */
  private static final int MESSAGE_MARKER = 1;

  private static final Queue<Process> IDLE = new ConcurrentLinkedQueue<>();

  /** The JVMs that have not answered a job, which a failed test may have left stuck. */
  private final Set<Process> busy = ConcurrentHashMap.newKeySet();

  private final List<Process> processes = new ArrayList<>();
  private final ExecutorService threads = Executors.newCachedThreadPool();

  WorkerJvms(int count) throws IOException {
    // The first use unpacks the native libraries, which all workers would otherwise do at once.
    Engine.getInstance();
    for (int i = 0; i < count; i++) {
      Process idle = IDLE.poll();
      processes.add(
          idle != null && idle.isAlive()
              ? idle
              : new ProcessBuilder(
                      Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                      "-XX:TieredStopAtLevel=1",
                      "-XX:+UseSerialGC",
                      "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
                      "-cp",
                      System.getProperty("java.class.path"),
                      WorkerJvms.class.getName())
                  .redirectError(ProcessBuilder.Redirect.INHERIT)
                  .start());
    }
  }

  public static void main(String[] args) throws Exception {
    DataInputStream in = new DataInputStream(System.in);
    DataOutputStream out = new DataOutputStream(System.out);
    System.setOut(System.err);
    Engine.getInstance();
    while (in.read() == MESSAGE_MARKER) {
      Job job = (Job) read(in);
      Object result;
      try (Communicator world =
          Communicator.builder()
              .rank(job.rank)
              .size(job.size)
              .minMembers(job.minMembers)
              .coordinator("127.0.0.1", job.port)
              .callTimeout(Duration.ofMinutes(1))
              .threads(1)
              .build()) {
        result = job.work.run(world);
      } catch (Exception | AssertionError e) {
        StringWriter trace = new StringWriter();
        e.printStackTrace(new PrintWriter(trace));
        result = new Failure("rank " + job.rank + ": " + trace);
      }
      write(result, out);
    }
    Runtime.getRuntime().halt(0);
  }

  private static void write(Object value, DataOutputStream out) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (ObjectOutputStream objects = new ObjectOutputStream(bytes)) {
      objects.writeObject(value);
    }
    out.write(MESSAGE_MARKER);
    out.writeInt(bytes.size());
    bytes.writeTo(out);
    out.flush();
  }

  private static Object read(DataInputStream in) throws IOException, ClassNotFoundException {
    return new ObjectInputStream(new ByteArrayInputStream(in.readNBytes(in.readInt())))
        .readObject();
  }

  /** Runs the work on every rank of a new group, and returns the results by rank. */
  <T> List<T> run(int size, Work<T> work) throws Exception {
    try (Group group = new Group(size, size)) {
      return results(IntStream.range(0, size).mapToObj(rank -> group.start(rank, work)).toList());
    }
  }

  /**
   * Returns the results, or reports the failures of all ranks, because one is usually the cause of
   * the others.
   */
  static <T> List<T> results(List<Future<T>> futures) throws InterruptedException {
    List<T> results = new ArrayList<>();
    List<String> failures = new ArrayList<>();
    for (Future<T> future : futures) {
      try {
        results.add(future.get());
      } catch (ExecutionException e) {
        failures.add(e.getCause().toString());
      }
    }
    if (!failures.isEmpty()) {
      throw new AssertionError(String.join("\n", failures));
    }
    return results;
  }

  /** A group with a coordinator on loopback, whose rank r runs in JVM r. */
  final class Group implements AutoCloseable {
    private final int size;
    private final int minMembers;
    private final Transport transport;
    private final int port;

    Group(int size, int minMembers) {
      this.size = size;
      this.minMembers = minMembers;
      transport =
          new NettyTransport(
              new TransportSettings("default", Duration.ofMinutes(1), size, null),
              ChannelProvider.tcp(),
              new UnpooledByteBufAllocator(true));
      port =
          new CoordinatorServer(
                  Coordinator.standalone(ViewStore.NONE),
                  transport,
                  new InetSocketAddress(InetAddress.getLoopbackAddress(), 0),
                  false)
              .port();
    }

    @SuppressWarnings("unchecked")
    <T> Future<T> start(int rank, Work<T> work) {
      Process process = processes.get(rank);
      return threads.submit(
          () -> {
            synchronized (process) {
              busy.add(process);
              DataOutputStream out = new DataOutputStream(process.getOutputStream());
              write(new Job(rank, size, minMembers, port, work), out);
              DataInputStream in = new DataInputStream(process.getInputStream());
              assertThat(in.read()).as("the answer of JVM %d", rank).isEqualTo(MESSAGE_MARKER);
              Object result = read(in);
              busy.remove(process);
              if (result instanceof Failure failure) {
                throw new AssertionError(failure.trace);
              }
              return (T) result;
            }
          });
    }

    @Override
    public void close() {
      transport.close(Duration.ZERO);
    }
  }

  @Override
  public void close() {
    processes.stream().filter(process -> !busy.contains(process)).forEach(IDLE::add);
    busy.forEach(Process::destroyForcibly);
    threads.shutdownNow();
  }
}
