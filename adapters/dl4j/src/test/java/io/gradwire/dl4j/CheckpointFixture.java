package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.Communicator;
import io.gradwire.LocalGroup;
import io.gradwire.compress.CheckpointException;
import io.gradwire.training.Replica;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.function.IntFunction;
import java.util.stream.Stream;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.io.TempDir;
import org.nd4j.linalg.learning.config.Sgd;

/** The workers and folders of the tests that save and resume a small network. */
abstract class CheckpointFixture {
  static final String TOPK = "topk:density=0.1";
  static final String LOCAL = "local:every=2,density=0.1";

  @TempDir Path root;

  record Worker(Communicator world, MultiLayerNetwork net, Replica replica) {
    void step() {
      net.fit(Dl4jTestModels.batch(100 * replica.step() + world.rank(), 8));
    }

    /** Saves after each step. */
    long trainTo(long step, Path folder) {
      while (replica.step() < step) {
        step();
        replica.save(folder);
      }
      return replica.step();
    }
  }

  interface Program<T> {
    T run(Worker worker, int rank) throws Exception;
  }

  static <T> LocalGroup.Work<T> attached(String spec, Program<T> program) {
    return world -> {
      MultiLayerNetwork net = Dl4jTestModels.mlp(Dl4jTestModels.config(new Sgd(0.1)));
      try (Replica replica = GradwireDl4j.attach(net, world, spec)) {
        return program.run(new Worker(world, net, replica), world.rank());
      }
    };
  }

  Path machine(int rank) {
    return root.resolve("machine" + rank);
  }

  static LocalGroup.Work<Long> resumeAndTrain(String spec, IntFunction<Path> folders, long step) {
    return attached(
        spec,
        (worker, rank) -> {
          worker.replica().resume(folders.apply(rank));
          return worker.trainTo(step, folders.apply(rank));
        });
  }

  static long resumedStep(int workers, String spec, IntFunction<Path> folders) {
    return LocalGroup.run(workers, resumeAndTrain(spec, folders, 0)).get(0);
  }

  static LocalGroup.Work<String> refusal(String spec, IntFunction<Path> folders) {
    return attached(
        spec,
        (worker, rank) -> {
          Throwable thrown = catchThrowable(() -> worker.replica().resume(folders.apply(rank)));
          assertThat(thrown).isInstanceOf(CheckpointException.class);
          return thrown.getMessage();
        });
  }

  static List<String> files(Path folder) {
    return Stream.of(folder.toFile().list()).sorted().toList();
  }

  /** The step of each file that a rank has written. */
  static List<Integer> steps(Path folder) {
    return files(folder).stream()
        .filter(name -> name.endsWith(".checkpoint"))
        .map(name -> Integer.parseInt(name.substring(5, 14)))
        .toList();
  }

  static void copy(Path from, Path to) throws IOException {
    Files.createDirectories(to);
    for (String name : files(from)) {
      Files.copy(from.resolve(name), to.resolve(name));
    }
  }
}
