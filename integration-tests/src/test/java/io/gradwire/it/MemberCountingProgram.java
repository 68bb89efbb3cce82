package io.gradwire.it;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.NotJoinedException;
import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.locks.LockSupport;

/**
 * A user program that survives lost workers. Each round counts the group's members. It prints the
 * members when they change, and the round number periodically. The group ends in the round in which
 * any worker sees the file {@code args[0]}. Each further argument forms another group in the same
 * way.
 */
public final class MemberCountingProgram {
  private static final Duration COMPUTE_TIME = Duration.ofMillis(5);

  private MemberCountingProgram() {}

  public static void main(String[] args) {
    try {
      for (String stop : args) {
        count(Path.of(stop));
      }
    } catch (GradwireException e) {
      System.err.println(e);
      System.exit(1);
    }
  }

  private static void count(Path stop) {
    try (Communicator world = Communicator.fromEnvironment()) {
      List<Integer> known = List.of();
      float[] sums;
      do {
        LockSupport.parkNanos(COMPUTE_TIME.toNanos());
        Round step = world.joinPoint();
        sums = new float[] {1, Files.exists(stop) ? 1 : 0};
        Round round;
        try {
          round = world.allReduce(Tensor.wrap(sums), ReduceOp.SUM);
        } catch (NotJoinedException evicted) {
          sums[1] = 0;
          continue;
        }
        if (sums[0] != round.contributors().size()) {
          throw new AssertionError(sums[0] + " from " + round.contributors());
        }
        if (!round.contributors().equals(known) || step.joined().contains(world.rank())) {
          known = round.contributors();
          System.err.println("rank " + world.rank() + " counts " + known);
        } else if (step.number() % 100 == 0) {
          System.err.println("round " + step.number());
        }
      } while (sums[1] == 0);
      System.out.println("rank " + world.rank() + " is done");
    }
  }
}
