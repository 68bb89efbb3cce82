package io.gradwire.cli.process;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Predicate;

/**
 * Child processes that are terminated together, with their descendants, when the group is closed or
 * this JVM shuts down.
 */
public final class ChildProcesses implements AutoCloseable {
  /**
   * How long processes get to report a failure themselves, and then how long to exit on SIGTERM.
   */
  public static final Duration GRACE_PERIOD = Duration.ofSeconds(3);

  private static final long POLL_NS = TimeUnit.MILLISECONDS.toNanos(20);

  /**
   * Maps each known live process to its root: the process of this group that it is or descends
   * from.
   */
  private final Map<ProcessHandle, ProcessHandle> roots = new HashMap<>();

  private volatile boolean closed;

  public ChildProcesses() {
    Runtime.getRuntime().addShutdownHook(new Thread(this::close));
  }

  /** Starts a process, adding these variables to the builder's environment. */
  public synchronized Process start(ProcessBuilder builder, Map<String, String> environment) {
    if (closed) {
      throw new IllegalStateException("stopped while starting the workers");
    }
    builder.environment().putAll(environment);
    try {
      Process process = builder.start();
      roots.put(process.toHandle(), process.toHandle());
      return process;
    } catch (IOException e) {
      throw new UncheckedIOException(e.getMessage() + "; check the command's name and PATH", e);
    }
  }

  public boolean isClosed() {
    return closed;
  }

  /**
   * Prints a message about these processes, unless they are being stopped and exits are expected.
   */
  public void report(String message) {
    if (!closed) {
      System.err.println("gradwire: " + message);
    }
  }

  /** Starts a thread that waits on a process, and does not keep this JVM alive. */
  public static Thread startDaemon(Runnable task) {
    Thread thread = new Thread(task);
    thread.setDaemon(true);
    thread.start();
    return thread;
  }

  /** Records the current descendants, because they cannot be traced once their parent has died. */
  public synchronized void recordDescendants() {
    for (ProcessHandle process : ProcessHandle.current().descendants().toList()) {
      Optional<ProcessHandle> known = Optional.of(process);
      while (known.isPresent() && !roots.containsKey(known.get())) {
        known = known.get().parent();
      }
      known.map(roots::get).ifPresent(root -> roots.put(process, root));
    }
    roots.keySet().removeIf(process -> !process.isAlive());
  }

  /** Terminates a process, if it is still running, and all its descendants. */
  public void terminate(Process process) {
    terminateTrees(process.toHandle()::equals);
  }

  private synchronized void terminateTrees(Predicate<ProcessHandle> selectsRoot) {
    recordDescendants();
    Set<ProcessHandle> targets = new HashSet<>(roots.keySet());
    targets.removeIf(process -> !selectsRoot.test(roots.get(process)));
    addDescendants(targets);
    targets.forEach(ProcessHandle::destroy);
    awaitAll(targets);
    addDescendants(targets);
    targets.forEach(ProcessHandle::destroyForcibly);
    awaitAll(targets);
  }

  /**
   * Adds the processes' current descendants. An orphan's children are not descendants of this JVM,
   * so {@link #recordDescendants} misses the newest of them.
   */
  private static void addDescendants(Set<ProcessHandle> processes) {
    for (ProcessHandle process : List.copyOf(processes)) {
      if (process.isAlive()) {
        process.descendants().forEach(processes::add);
      }
    }
  }

  /** Waits until all the processes have exited, for at most the grace period. */
  public static void awaitAll(Collection<ProcessHandle> processes) {
    long startNs = System.nanoTime();
    while (processes.stream().anyMatch(ChildProcesses::isRunning)
        && System.nanoTime() - startNs < GRACE_PERIOD.toNanos()) {
      LockSupport.parkNanos(POLL_NS);
    }
  }

  /**
   * A zombie that nobody reaps, as in a container without init, counts as alive but has no command.
   */
  private static boolean isRunning(ProcessHandle process) {
    return process.isAlive() && process.info().command().isPresent();
  }

  /**
   * Closes the group with SIGKILL at once, because a suspended process would not act on SIGTERM.
   */
  public synchronized void kill() {
    closed = true;
    roots.keySet().forEach(ProcessHandle::destroyForcibly);
    close();
  }

  @Override
  public void close() {
    closed = true;
    terminateTrees(root -> true);
  }
}
