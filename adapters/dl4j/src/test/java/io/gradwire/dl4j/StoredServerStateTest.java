package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.MismatchException;
import io.gradwire.server.ParameterServer;
import io.gradwire.training.Replica;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.Stream;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.nd4j.linalg.learning.config.Adam;

/**
 * The folder {@code server-v1} is the state of a server of the first release, after one worker has
 * trained the network below for three steps under {@code async}.
 */
class StoredServerStateTest {
  private static final double RATE = 0.05;

  @TempDir Path folder;

  @BeforeEach
  void copyTheState() throws IOException {
    try (Stream<Path> files = Files.list(Path.of("src/test/resources/server-v1"))) {
      for (Path file : files.toList()) {
        Files.copy(file, folder.resolve(file.getFileName()));
      }
    }
  }

  /** Trains for one step, and returns the replica's step count. */
  private long trainOnTheState(double rate) {
    try (LoopbackServers servers =
        new LoopbackServers("async", ParameterServer.builder().state(folder))) {
      return servers.work(
          0,
          1,
          1,
          world -> {
            MultiLayerNetwork net = Dl4jTestModels.mlp(Dl4jTestModels.config(new Adam(rate)));
            try (Replica replica = GradwireDl4j.attach(net, world, "topk")) {
              net.fit(Dl4jTestModels.batch(3, 8));
              return replica.step();
            }
          });
    }
  }

  @Test
  void theSameModelGoesOnFromTheFirstReleasesStateAcrossRestarts() {
    assertThat(trainOnTheState(RATE)).isEqualTo(4);
    assertThat(trainOnTheState(RATE)).isEqualTo(5);
  }

  @Test
  void anotherOptimizerIsStillRefused() {
    assertThatThrownBy(() -> trainOnTheState(0.25))
        .cause()
        .isInstanceOf(MismatchException.class)
        .hasMessageContainingAll("0.05", "0.25");
  }
}
