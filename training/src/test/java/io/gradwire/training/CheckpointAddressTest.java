package io.gradwire.training;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import io.gradwire.Communicator;
import io.gradwire.GradientReducer;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.nio.file.Path;
import org.junit.jupiter.api.condition.DisabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Not on Windows, where a path cannot contain such a colon. */
@DisabledOnOs(OS.WINDOWS)
class CheckpointAddressTest {
  @TempDir Path workingFolder;

  @ParameterizedTest
  @ValueSource(strings = {"hdfs://head:8020/job", "s3a://bucket/job"})
  void theAddressOfAStoreIsNotTakenForALocalFolder(String address) {
    Path folder = workingFolder.resolve(address);
    Layout layout = Layout.flat(16);
    try (Communicator world = Communicator.builder().size(1).build();
        GradientReducer reducer = world.reducer("other", layout, Compression.parse("topk"));
        LocalUpdates local =
            LocalUpdates.open(
                world, "model", layout, Tensor.wrap(new float[16]), Compression.parse("local"))) {
      assertThatIllegalArgumentException()
          .isThrownBy(() -> local.resume(folder))
          .withMessageContaining("mounted file system");
      assertThatIllegalArgumentException()
          .isThrownBy(() -> local.save(folder))
          .withMessageContaining("mounted file system");
      assertThatIllegalArgumentException()
          .isThrownBy(() -> reducer.save(folder.resolve("file")))
          .withMessageContaining("mounted file system");
    }
    assertThat(workingFolder).isEmptyDirectory();
  }
}
