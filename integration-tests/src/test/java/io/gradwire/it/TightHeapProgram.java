package io.gradwire.it;

import io.gradwire.Communicator;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.LocalUpdates;
import java.io.File;
import java.lang.ref.Reference;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * A user's program whose heap has no room for a second model. Rank 1 dies once, and the job ends
 * when its restart has joined or the file {@code args[0]} exists. It then finishes in that same
 * heap.
 */
public final class TightHeapProgram {
  private static final int LENGTH = 4_000_000;
  private static final int FREE_BYTES = 14 << 20;
  private static final int WARM_UP_STEPS = 4;

  private TightHeapProgram() {}

  public static void main(String[] args) {
    float[] weights = new float[LENGTH];
    Compression spec = Compression.parse("local:every=1,density=0.0001");
    try (Communicator world = Communicator.fromEnvironment()) {
      boolean restarted = world.view().isJoining();
      try (LocalUpdates local =
          LocalUpdates.open(world, "model", Layout.flat(LENGTH), Tensor.wrap(weights), spec)) {
        List<byte[]> otherData = new ArrayList<>();
        for (int step = 0; !hasJoined(local) && !new File(args[0]).exists(); step++) {
          weights[step % LENGTH] += 1;
          local.step();
          if (!restarted && step == WARM_UP_STEPS) {
            fillHeap(otherData);
            world.barrier();
            if (world.rank() == 1) {
              Runtime.getRuntime().halt(137);
            }
          }
        }
        long before = liveBytes();
        local.finish();
        System.out.println("weights " + Arrays.hashCode(weights));
        System.err.println("finish kept " + (liveBytes() - before) + " bytes");
        Reference.reachabilityFence(otherData);
      }
    }
  }

  private static boolean hasJoined(LocalUpdates local) {
    return local.lastRound().filter(round -> !round.joined().isEmpty()).isPresent();
  }

  private static long liveBytes() {
    System.gc();
    return Runtime.getRuntime().totalMemory() - Runtime.getRuntime().freeMemory();
  }

  private static void fillHeap(List<byte[]> data) {
    long room = Runtime.getRuntime().maxMemory() - liveBytes() - FREE_BYTES;
    for (long taken = 0; taken < room; taken += 1 << 16) {
      data.add(new byte[1 << 16]);
    }
  }
}
