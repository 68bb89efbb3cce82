package io.gradwire.server;

import static io.gradwire.server.WorkerSteps.pull;
import static io.gradwire.server.WorkerSteps.push;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.Layout;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * Opens a state folder in format 1, which every later version must be able to read. Never
 * regenerate it.
 *
 * <p>The snapshot of "model" has Adam's state, a residual, deltas and a member, and its log has
 * frames. The log of "rounds" has a round without contributors, a mean, and a member that left. The
 * expected values come from a server that was never stopped.
 */
class OldStateTest {
  private static final float[] MODEL = {
    -4.5678496f, 1.6745372f, -2.2170637f, 4.7250457f, 0.68118477f, -2.6604118f, 3.738394f,
    0.054818712f, -3.8318474f, 3.145783f, -1.2682669f, -4.5756764f, 1.656952f, -2.1560369f,
    4.655008f, 0.6687976f, -2.560773f, 5, 0
  };

  @Test
  void aFolderInFormatOneOpensAndTrainingContinues(@TempDir Path folder) throws Exception {
    try (Stream<Path> files = Files.list(Path.of(getClass().getResource("/state-v1").toURI()))) {
      for (Path file : files.toList()) {
        Files.copy(file, folder.resolve(file.getFileName()));
      }
    }
    try (LoopbackCluster cluster =
        new LoopbackCluster(1, (index, server) -> server.state(folder))) {
      ServerClient client = cluster.client(0);
      ServerTensor model = client.open("model");
      assertThat(pull(model)).isEqualTo(MODEL);
      Receipt receipt =
          push(model, -5, 2, -2, 5, 1, -3, 4, 0, -4, 3, -1, -5, 2, -2, 5, 1, -3, 4, 0);
      assertThat(receipt.version()).isEqualTo(1027);
      float[] next = MODEL.clone();
      next[11] = -4.4961033f;
      next[15] = 0.7212796f;
      next[16] = -2.562584f;
      next[17] = 1;
      assertThat(pull(model)).isEqualTo(next);

      ServerTensor rounds = client.init("rounds", Layout.flat(3), TensorOptions.defaults());
      assertThat(pull(rounds)).containsExactly(1, 2, 3);
      assertThat(push(rounds, 4, 5, 6).version()).isEqualTo(3);
    }
  }
}
