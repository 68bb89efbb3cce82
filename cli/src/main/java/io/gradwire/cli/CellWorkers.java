package io.gradwire.cli;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.cli.internal.wan.Cell;
import io.gradwire.cli.internal.wan.Launcher;
import io.gradwire.internal.settings.Settings;
import io.gradwire.transport.internal.Quantities;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.LoggerFactory;

/** Runs each cell of a {@code bench wan} sweep in local worker processes, as {@code --workers} does, and captures their output. */
final class CellWorkers implements Launcher {
  private static final int MAX_CAUSE_CHARS = 1000;

  private final @Nullable Duration timeout;
  private volatile boolean stopping;

  /** A null timeout means that each cell's own timeout applies. */
  CellWorkers(@Nullable Duration timeout) {
    this.timeout = timeout;
  }

  /** Builds a cell's job. Rejects environment variables that would make the cell fail or measure something else. */
  static LocalJob job(Cell cell) {
    GroupOptions group = new GroupOptions();
    group.workers = cell.workers();
    group.links.add(cell.link().toString());
    LocalJob job = group.job();
    Settings settings = job.settings();
    if (settings.servers().areSet()
        || settings.isElastic()
        || !settings.embedded()
        || !settings.site().isEmpty()) {
      throw new IllegalArgumentException(
          "a sweep starts its own workers and coordinator, with no servers, sites or elasticity; unset GRADWIRE_SERVERS, GRADWIRE_MIN_MEMBERS,"
              + " GRADWIRE_COORDINATOR and GRADWIRE_SITE");
    }
    return job;
  }

  /** Records that this JVM is shutting down, so that the workers' exit is not counted as a failure of their cell. */
  void stop() {
    stopping = true;
  }

  /**
   * {@inheritDoc}
   *
   * @throws CancellationException after {@link #stop}
   */
  @Override
  public List<String> run(Cell cell) throws Failure, InterruptedException {
    LocalJob job = job(cell);
    ProcessBuilder command =
        new ProcessBuilder(
            OwnWorkers.command(List.of(OwnWorkers.VECTORS), Main.class, cell.arguments()));
    Transcript transcript = new Transcript();
    FutureTask<Integer> status = new FutureTask<>(() -> job.run(command, transcript::follow));
    Thread supervisor = OwnWorkers.background(status);
    Duration limit = Objects.requireNonNullElse(timeout, cell.patience());
    String failure;
    try {
      int exit = status.get(limit.toMillis(), TimeUnit.MILLISECONDS);
      transcript.awaitEnd();
      failure = exit == 0 ? null : transcript.cause(exit);
    } catch (TimeoutException e) {
      failure =
          String.format(
              Locale.ROOT,
              "it did not end within %s; raise --timeout if it is that slow",
              Quantities.format(limit));
    } catch (ExecutionException e) {
      failure = String.valueOf(Objects.requireNonNullElse(e.getCause(), e).getMessage());
    } finally {
      // Interrupting the job makes it terminate its workers before it returns.
      status.cancel(true);
      supervisor.join();
    }
    if (failure == null) {
      return transcript.output;
    } else if (stopping) {
      throw new CancellationException();
    }
    throw new Failure(failure);
  }

  /** The captured output of one job's workers. */
  private static final class Transcript {
    private final List<String> output = new CopyOnWriteArrayList<>();
    private final List<Thread> readers = new CopyOnWriteArrayList<>();

    /** The first error message from any worker. It is the root cause; later errors follow from it. */
    private @Nullable String complaint;

    private String lastWords = "";

    void follow(Process worker) {
      readers.add(OwnWorkers.background(() -> read(worker.inputReader(UTF_8), output::add)));
      readers.add(OwnWorkers.background(() -> read(worker.errorReader(UTF_8), this::hear)));
    }

    private static void read(BufferedReader pipe, Consumer<String> listener) {
      try (pipe) {
        pipe.lines().forEach(listener);
      } catch (IOException | UncheckedIOException e) {
        LoggerFactory.getLogger(CellWorkers.class).debug("A pipe was closed because its process exited", e);
      }
    }

    private synchronized void hear(String line) {
      if (line.startsWith("gradwire")) {
        complaint = complaint == null ? line : complaint;
      } else if (!line.matches("(\\s|INFO |WARNING: |" + Progress.TASK + " ).*|")) {
        lastWords = ", after \"" + line + "\"";
      }
    }

    void awaitEnd() throws InterruptedException {
      for (Thread reader : readers) {
        reader.join(OwnWorkers.DRAIN_MS);
      }
    }

    synchronized String cause(int exit) {
      String cause =
          "a worker exited with status "
              + exit
              + (complaint == null ? lastWords : complaint.replaceFirst("^gradwire", ""));
      return cause
          .codePoints()
          .limit(MAX_CAUSE_CHARS)
          .collect(StringBuilder::new, StringBuilder::appendCodePoint, StringBuilder::append)
          .toString();
    }
  }
}
