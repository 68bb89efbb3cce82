package io.gradwire.cli;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/**
 * Processes that end together: when one fails, when the group is closed, or when this JVM is told
 * to stop. Their own children end too.
 */
final class ProcessGroup implements AutoCloseable {
  /** How long the others get to report a failure themselves, and then to obey SIGTERM. */
  private static final Duration GRACE = Duration.ofSeconds(3);

  /** A child whose parent has died can no longer be traced, so they are noted this often. */
  private static final long CENSUS_MS = 500;

  private final List<Process> workers = new CopyOnWriteArrayList<>();
  private final Set<ProcessHandle> family = ConcurrentHashMap.newKeySet();
  private final BlockingQueue<Process> exits = new LinkedBlockingQueue<>();
  private volatile boolean closed;

  ProcessGroup() {
    Runtime.getRuntime().addShutdownHook(new Thread(this::close));
  }

  @SuppressWarnings("FutureReturnValueIgnored") // Adding to the queue cannot fail.
  synchronized Process start(ProcessBuilder builder, Map<String, String> environment) {
    if (closed) {
      throw new IllegalStateException("stopped while starting the workers");
    }
    builder.environment().putAll(environment);
    try {
      Process worker = builder.start();
      workers.add(worker);
      family.add(worker.toHandle());
      worker.onExit().thenAccept(exits::add);
      return worker;
    } catch (IOException e) {
      throw new UncheckedIOException(e.getMessage() + "; check the command's name and PATH", e);
    }
  }

  /** Waits for all to succeed or one to fail, and returns that exit status. */
  int await() throws InterruptedException {
    for (int running = workers.size(); running > 0; ) {
      takeCensus();
      Process ended = exits.poll(CENSUS_MS, TimeUnit.MILLISECONDS);
      if (ended != null && ended.exitValue() != 0) {
        awaitAll(workers.stream().map(Process::toHandle).toList());
        if (!closed) {
          System.err.printf(
              "gradwire: rank %d exited with status %d, so the job has stopped%n",
              workers.indexOf(ended), ended.exitValue());
        }
        return ended.exitValue();
      }
      running -= ended == null ? 0 : 1;
    }
    return 0;
  }

  private void takeCensus() {
    family.removeIf(process -> !process.isAlive());
    ProcessHandle.current().descendants().forEach(family::add);
  }

  private static void awaitAll(Collection<ProcessHandle> processes) {
    CompletableFuture.allOf(
            processes.stream().map(ProcessHandle::onExit).toArray(CompletableFuture<?>[]::new))
        .completeOnTimeout(null, GRACE.toMillis(), TimeUnit.MILLISECONDS)
        .join();
  }

  @Override
  public synchronized void close() {
    if (closed) {
      return;
    }
    closed = true;
    takeCensus();
    family.forEach(ProcessHandle::destroy);
    awaitAll(family);
    takeCensus();
    family.forEach(ProcessHandle::destroyForcibly);
    awaitAll(family);
  }
}
