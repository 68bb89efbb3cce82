package io.gradwire.cli;

import io.gradwire.Communicator;
import io.gradwire.compress.Compression;
import io.gradwire.workloads.internal.soak.SoakLoop;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;

/** A worker of the soak. It writes a line for each round, until it is killed or told to leave. */
final class SoakWorker {
  /** The last line of a worker that has left in good order. */
  static final String LEFT = "left";

  private static final Duration TIME_TO_LEAVE = Duration.ofSeconds(10);

  /** Stands for computing, and leaves the cores some time to start JVMs. */
  private static final Duration REST = Duration.ofMillis(1);

  private final Communicator world = Communicator.fromEnvironment();
  private final CompletableFuture<Boolean> stopped = new CompletableFuture<>();
  private volatile boolean leaving;

  private SoakWorker() {}

  /** Takes the compression, and the folder for the ranks' checkpoints. */
  public static void main(String[] args) {
    Main.configureLogging();
    OwnWorkers.endWithParent();
    try {
      new SoakWorker().run(Compression.parse(args[0]), Path.of(args[1]));
    } catch (RuntimeException e) {
      e.printStackTrace(System.err);
      // Without the hook, since a worker that has failed must not pass for one that has left.
      Runtime.getRuntime().halt(1);
    }
  }

  private void run(Compression compression, Path checkpoints) {
    SoakLoop loop = new SoakLoop(world, compression, checkpoints);
    Runtime.getRuntime().addShutdownHook(new Thread(this::leave));
    try {
      while (true) {
        say(loop.call().encode());
        LockSupport.parkNanos(REST.toNanos());
      }
    } catch (RuntimeException e) {
      if (!leaving) {
        throw e;
      }
    }
    stopped.complete(true);
  }

  /** On SIGTERM, as {@code train} does it. */
  private void leave() {
    leaving = true;
    if (world.leave(TIME_TO_LEAVE)) {
      // The line of the last round comes first.
      stopped.join();
      say(LEFT);
    }
    world.close();
  }

  /** In one write, so that a kill cannot cut it. */
  private static void say(String line) {
    System.out.print(line + "\n");
    System.out.flush();
  }
}
