import com.sun.management.ThreadMXBean;
import io.gradwire.Communicator;
import io.gradwire.GradientReducer;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.lang.management.ManagementFactory;
import java.util.Arrays;
import java.util.Locale;
import java.util.SplittableRandom;

/**
 * For bench/measure garbage: the heap garbage of a reducer's step on all of a worker's threads, for
 * a small model and a large one. Its arguments are specs.
 */
public class Garbage {
  public static void main(String[] specs) {
    try (Communicator world = Communicator.fromEnvironment()) {
      for (String spec : specs) {
        // The compiler removes some garbage, so let it finish first.
        garbage(world, spec, 100_000, 4000);
        long small = garbage(world, spec, 1_000_000, 200);
        long large = garbage(world, spec, 25_000_000, 20);
        if (world.rank() == 0) {
          System.out.printf(
              Locale.ROOT, "{\"spec\":\"%s\",\"small\":%d,\"large\":%d}%n", spec, small, large);
        }
      }
    }
  }

  /** The mean of the second half of the steps. */
  private static long garbage(Communicator world, String spec, int length, int steps) {
    SplittableRandom random = new SplittableRandom(world.rank());
    float[] source = new float[2 * length];
    for (int i = 0; i < source.length; i++) {
      source[i] = (float) random.nextGaussian();
    }
    float[] gradient = new float[length];
    Tensor tensor = Tensor.wrap(gradient);
    long before = 0;
    try (GradientReducer reducer =
        world.reducer("garbage", Layout.flat(length), Compression.parse(spec))) {
      for (int step = 0; step < steps; step++) {
        before = step == steps / 2 ? allocated() : before;
        System.arraycopy(source, random.nextInt(length), gradient, 0, length);
        reducer.reduce(tensor);
      }
      return (allocated() - before) / (steps / 2);
    }
  }

  private static long allocated() {
    ThreadMXBean threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();
    return Arrays.stream(threads.getThreadAllocatedBytes(threads.getAllThreadIds())).sum();
  }
}
