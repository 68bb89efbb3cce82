package io.gradwire.experiments.soak;

import com.google.gson.Gson;
import io.gradwire.Communicator;
import io.gradwire.cli.Main;
import io.gradwire.cli.process.ChildJvm;
import io.gradwire.compress.Compression;
import io.gradwire.experiments.invariants.ObservedRoundResult;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import org.jspecify.annotations.Nullable;

/**
 * The main class of a soak test's worker. It prints a report for each round until it is killed or
 * gets SIGTERM.
 */
final class SoakWorker {
  /** The last line of a worker that has left the group cleanly. */
  static final String LEFT_LINE = "left";

  private static final Gson GSON = new Gson();
  private static final Duration LEAVE_TIMEOUT = Duration.ofSeconds(10);

  /** Simulates computation between rounds, and leaves the cores some time to start other JVMs. */
  private static final Duration COMPUTE_TIME = Duration.ofMillis(1);

  private final Communicator world = Communicator.fromEnvironment();
  private final CompletableFuture<Boolean> stopped = new CompletableFuture<>();
  private volatile boolean leaving;

  private SoakWorker() {}

  /** The arguments are the compression spec and the folder for the ranks' checkpoints. */
  public static void main(String[] args) {
    Main.configureLogging();
    ChildJvm.exitWithParent();
    try {
      new SoakWorker().run(Compression.parse(args[0]), Path.of(args[1]));
    } catch (RuntimeException e) {
      e.printStackTrace(System.err);
      // Skip the shutdown hook, so that a failure is not mistaken for a clean leave.
      Runtime.getRuntime().halt(1);
    }
  }

  private void run(Compression compression, Path checkpoints) {
    SoakWorkerLoop loop = new SoakWorkerLoop(world, compression, checkpoints);
    Runtime.getRuntime().addShutdownHook(new Thread(this::leave));
    try {
      while (true) {
        printLine(formatReport(loop.call()));
        LockSupport.parkNanos(COMPUTE_TIME.toNanos());
      }
    } catch (RuntimeException e) {
      if (!leaving) {
        throw e;
      }
    }
    stopped.complete(true);
  }

  /** Leaves the group on SIGTERM, as {@code train} does. */
  private void leave() {
    leaving = true;
    if (world.leave(LEAVE_TIMEOUT)) {
      // Wait until the last round's report has been printed.
      stopped.join();
      printLine(LEFT_LINE);
    }
    world.close();
  }

  static String formatReport(ObservedRoundResult report) {
    return GSON.toJson(report);
  }

  /** Returns the report in a line of a worker's output, or null if the line is something else. */
  static @Nullable ObservedRoundResult parseReport(String line) {
    return line.startsWith("{\"round\"") ? GSON.fromJson(line, ObservedRoundResult.class) : null;
  }

  /** Prints with a single write, so that a kill cannot truncate the line. */
  private static void printLine(String line) {
    System.out.print(line + "\n");
    System.out.flush();
  }
}
