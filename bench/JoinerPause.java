import io.gradwire.Communicator;
import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.adapter.ReplicaDriver;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;

/**
 * Times the members' longest step while a worker joins a model of 25 million floats. The last rank
 * exits and is restarted several times. Nearly all of the floats are optimizer state, so that an
 * undisturbed step takes almost no time.
 *
 * <pre>
 * bin/gradwire launch --workers 3 --min-members 2 --restarts 7 -- \
 *     java -cp "$(bin/gradwire classpath)" bench/JoinerPause.java
 * </pre>
 */
public class JoinerPause {
  private static final int JOINS = 7;
  private static final int STEPS_AS_MEMBER = 20;
  private static final long COMPUTE_MS = 20;
  private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();

  private record Model(Layout layout, Tensor weights, Tensor gradient, Tensor optimizerState)
      implements ModelAdapter {
    @Override
    public void runOptimizer(Round round) {}
  }

  public static void main(String[] args) throws InterruptedException {
    float[] state = new float[24_999_000];
    Arrays.fill(state, 1);
    Model model =
        new Model(
            Layout.flat(1000),
            Tensor.wrap(new float[1000]),
            Tensor.wrap(new float[1000]),
            Tensor.wrap(state));
    try (Communicator world = Communicator.fromEnvironment();
        ReplicaDriver replica = ReplicaDriver.open(world, model, ReplicaOptions.of("none"))) {
      if (world.rank() == world.size() - 1) {
        for (int step = 0; step < STEPS_AS_MEMBER; step++) {
          replica.onBatch(1);
        }
        Runtime.getRuntime().halt(137);
      }
      List<Double> pauses = new ArrayList<>();
      List<Double> work = new ArrayList<>();
      while (pauses.size() < JOINS) {
        double[] longest = stepUntilAJoin(replica, world.size());
        pauses.add(longest[0]);
        work.add(longest[1]);
      }
      // The last joiner would wait for others if these members left before it.
      for (int step = 0; step < STEPS_AS_MEMBER + 1; step++) {
        replica.onBatch(1);
      }
      System.out.println(
          "rank "
              + world.rank()
              + ": "
              + describe(pauses)
              + "; of processor time "
              + describe(work));
    }
  }

  /** Returns the most time, and the most processor time, that a step took, in milliseconds. */
  private static double[] stepUntilAJoin(ReplicaDriver replica, int size)
      throws InterruptedException {
    int stepsWithout = 0;
    double[] longest = new double[2];
    while (true) {
      Thread.sleep(COMPUTE_MS);
      long startNs = System.nanoTime();
      long startCpuNs = THREADS.getCurrentThreadCpuTime();
      replica.onBatch(1);
      Round round = replica.lastRound().orElseThrow();
      if (!round.joined().isEmpty()) {
        return longest;
      }
      // The first steps without the last rank include the wait for its eviction.
      if (round.contributors().size() < size && ++stepsWithout > 5) {
        longest[0] = Math.max(longest[0], (System.nanoTime() - startNs) / 1e6);
        longest[1] = Math.max(longest[1], (THREADS.getCurrentThreadCpuTime() - startCpuNs) / 1e6);
      }
    }
  }

  private static String describe(List<Double> times) {
    List<Double> sorted = times.stream().sorted().toList();
    return String.format(
        Locale.ROOT,
        "median %.0f ms (%.0f to %.0f)",
        sorted.get(sorted.size() / 2),
        sorted.get(0),
        sorted.get(sorted.size() - 1));
  }
}
