import io.gradwire.Communicator;
import io.gradwire.ReduceOp;
import io.gradwire.compress.Tensor;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;

/**
 * Times two ranks' all-reduces that have something in their way, for bench/internet: one of 2 MB
 * after a pause, and one of 4 KB while rank 0 sends 100 MB to rank 1.
 */
public class Waits {
  public static void main(String[] args) throws InterruptedException {
    try (Communicator world = Communicator.fromEnvironment()) {
      Tensor step = Tensor.wrap(new float[500_000]);
      Tensor small = Tensor.wrap(new float[1024]);
      double alone = median(world, small, 20, 40, 0);
      Tensor large = Tensor.wrap(new float[25_000_000]);
      CompletableFuture<Void> transfer =
          world.rank() == 0 ? world.sendAsync(large, 1) : world.receiveAsync(large, 0);
      double behind = median(world, small, 10, 30, 0);
      if (transfer.isDone()) {
        throw new IllegalStateException("the large transfer ended before the small calls did");
      }
      transfer.join();
      double afterPause = median(world, step, 4, 10, 1500);
      if (world.rank() == 0) {
        System.out.println(
            String.format(
                Locale.ROOT,
                "{\"after_pause_ms\":%s,\"alone_ms\":%s,\"behind_ms\":%s}",
                afterPause,
                alone,
                behind));
      }
    }
  }

  /** Two ranks wait for each other in turns, so a time is the mean of two calls in a row. */
  private static double median(
      Communicator world, Tensor tensor, int warmUps, int calls, long pauseMs)
      throws InterruptedException {
    List<Double> times = new ArrayList<>();
    for (int i = 0; i < warmUps + calls; i += 2) {
      long pairNs = 0;
      for (int call = 0; call < 2; call++) {
        Thread.sleep(pauseMs);
        long startNs = System.nanoTime();
        world.allReduce(tensor, ReduceOp.SUM);
        pairNs += System.nanoTime() - startNs;
      }
      if (i >= warmUps) {
        times.add(pairNs / 2e6);
      }
    }
    return times.stream().sorted().toList().get(times.size() / 2);
  }
}
