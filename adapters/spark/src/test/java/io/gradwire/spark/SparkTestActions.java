package io.gradwire.spark;

import io.gradwire.Communicator;
import io.gradwire.ReduceOp;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.GroupCommunicator;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.util.Iterator;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;

/** Small actions that the Spark tests and their tasks share. */
final class SparkTestActions {
  private SparkTestActions() {}

  static float sum(Communicator world, Iterator<? extends Number> rows) {
    float[] total = {0};
    rows.forEachRemaining(row -> total[0] += row.floatValue());
    world.allReduce(Tensor.wrap(total), ReduceOp.SUM);
    return total[0];
  }

  /** Counts how often a point is reached, across processes. */
  static int countVisit(File folder) throws IOException {
    Files.createTempFile(folder.toPath(), "visit", "");
    return folder.list().length;
  }

  static String keyFingerprint(Communicator world) {
    return GroupCommunicator.of(world).settings().transport().trust().identity().fingerprint();
  }

  static <V> Future<V> inBackground(Callable<V> work) {
    FutureTask<V> task = new FutureTask<>(work);
    new Thread(task).start();
    return task;
  }

  static void hang() throws InterruptedException {
    new CountDownLatch(1).await();
  }
}
