package io.gradwire.experiments.bench.wan;

import io.gradwire.cli.launch.LocalJobLauncher;
import io.gradwire.cli.launch.WorkerLaunchOptions;
import io.gradwire.cli.process.ChildProcesses;
import io.gradwire.cli.process.ProcessOutputReader;
import io.gradwire.experiments.train.TrainCommand;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.UnitParser;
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
import org.jspecify.annotations.Nullable;

/**
 * Runs each cell of a {@code bench wan} sweep in local worker processes, as {@code --workers} does,
 * and captures their output.
 */
final class ProcessCellLauncher implements SweepCellLauncher {
  private static final int MAX_CAUSE_CHARS = 1000;

  private final @Nullable Duration timeout;
  private volatile boolean stopping;

  /** A null timeout means that each cell's own timeout applies. */
  ProcessCellLauncher(@Nullable Duration timeout) {
    this.timeout = timeout;
  }

  /**
   * Builds a cell's job. Rejects environment variables that would make the cell fail or measure
   * something else.
   */
  static LocalJobLauncher createJob(SweepCell cell) {
    WorkerLaunchOptions group = new WorkerLaunchOptions();
    group.workers = cell.workers();
    group.links.add(cell.link().toString());
    LocalJobLauncher job = group.createJob();
    WorkerSettings settings = job.settings();
    if (settings.serverSettings().hasServers()
        || settings.isElastic()
        || !settings.embeddedCoordinator()
        || !settings.site().isEmpty()) {
      throw new IllegalArgumentException(
          "a sweep starts its own workers and coordinator, with no servers, sites or elasticity;"
              + " unset GRADWIRE_SERVERS, GRADWIRE_MIN_MEMBERS, GRADWIRE_COORDINATOR and"
              + " GRADWIRE_SITE");
    }
    return job;
  }

  /**
   * Records that this JVM is shutting down, so that the workers' exit is not counted as a failure
   * of their cell.
   */
  void stop() {
    stopping = true;
  }

  /**
   * {@inheritDoc}
   *
   * @throws CancellationException after {@link #stop}
   */
  @Override
  public List<String> run(SweepCell cell) throws CellFailedException, InterruptedException {
    LocalJobLauncher job = createJob(cell);
    ProcessBuilder command = LocalJobLauncher.workerCommand(cell.arguments());
    WorkerOutput workerOutput = new WorkerOutput();
    FutureTask<Integer> status = new FutureTask<>(() -> job.run(command, workerOutput::capture));
    Thread supervisor = ChildProcesses.startDaemon(status);
    Duration limit = Objects.requireNonNullElse(timeout, cell.timeout());
    String failure;
    try {
      int exit = status.get(limit.toMillis(), TimeUnit.MILLISECONDS);
      workerOutput.reader.awaitEnd();
      failure = exit == 0 ? null : workerOutput.describeFailure(exit);
    } catch (TimeoutException e) {
      failure =
          String.format(
              Locale.ROOT,
              "it did not end within %s; raise --timeout if it is that slow",
              UnitParser.format(limit));
    } catch (ExecutionException e) {
      failure = String.valueOf(Objects.requireNonNullElse(e.getCause(), e).getMessage());
    } finally {
      // Interrupting the job makes it terminate its workers before it returns.
      status.cancel(true);
      supervisor.join();
    }
    if (failure == null) {
      return workerOutput.output;
    } else if (stopping) {
      throw new CancellationException();
    }
    throw new CellFailedException(failure);
  }

  /** The captured output of one job's workers. */
  private static final class WorkerOutput {
    private final List<String> output = new CopyOnWriteArrayList<>();
    private final ProcessOutputReader reader = new ProcessOutputReader();

    /**
     * The first error message from any worker. It is the root cause; later errors follow from it.
     */
    private @Nullable String firstError;

    private String lastLine = "";

    void capture(Process worker) {
      reader.readLines(worker.getInputStream(), output::add);
      reader.readLines(worker.getErrorStream(), this::onErrorLine);
    }

    private synchronized void onErrorLine(String line) {
      if (line.startsWith("gradwire")) {
        firstError = firstError == null ? line : firstError;
      } else if (!line.matches("(\\s|INFO |WARNING: |" + TrainCommand.PROGRESS_LABEL + " ).*")) {
        lastLine = ", after \"" + line + "\"";
      }
    }

    synchronized String describeFailure(int exit) {
      String cause =
          "a worker exited with status "
              + exit
              + (firstError == null ? lastLine : firstError.replaceFirst("^gradwire", ""));
      return cause
          .codePoints()
          .limit(MAX_CAUSE_CHARS)
          .collect(StringBuilder::new, StringBuilder::appendCodePoint, StringBuilder::append)
          .toString();
    }
  }
}
