package io.gradwire.training.internal.local;

import static java.util.Objects.requireNonNull;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.snapshot.SnapshotLoader;
import io.gradwire.internal.snapshot.SnapshotWriter;
import io.gradwire.internal.wire.FrameSpool;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** The training thread adopts the shared weights whenever it finds a catch-up. */
class LocalSgdJoinerStateTest {
  private static final int LENGTH = 64;
  private static final LocalSgdSettings SETTINGS =
      LocalSgdSettings.deriveForSgd(Compression.parse("diloco:momentum=0"), LENGTH, 1);

  private final Kernels kernels = KernelChoice.from(Map.of()).open();

  private record Worker(long step, List<Tensor> ownTensors)
      implements LocalSgdJoinerState.WorkerModel {
    @Override
    public LocalSgdJoinerState.Position position() {
      return new LocalSgdJoinerState.Position(step, 0, 0, 0, new byte[0]);
    }

    @Override
    public void onOverwritten() {}
  }

  @AfterEach
  void closeKernels() {
    kernels.close();
  }

  private LocalSgdJoinerState stateAt(long step) {
    Layout layout = Layout.flat(LENGTH);
    StatefulCodec codec = SETTINGS.spec().deltaCodec().codec(layout, KernelChoice.from(Map.of()));
    return new LocalSgdJoinerState(
        new OuterOptimizer(
            SETTINGS,
            new LocalSgdParts(SETTINGS.spec(), layout),
            codec,
            kernels,
            Tensor.wrap(new float[0])),
        CallSignature.of("attach"),
        new Worker(step, List.of()));
  }

  /** Loads a snapshot of step 7 in a background round, except for its last pieces. */
  private void downloadInBackground(LocalSgdJoinerState joiner, int missingPieces) {
    assertThat(joiner.tryBeginBackgroundRound()).isTrue();
    try (SnapshotWriter writer = new SnapshotWriter(stateAt(7), new FrameSpool())) {
      SnapshotLoader loader = new SnapshotLoader(joiner, writer.manifest());
      for (int index = 0; index < writer.pieceCount() - missingPieces; index++) {
        assertThat(loader.load(index, writer.piece(index))).isTrue();
      }
    }
    joiner.endBackgroundRound();
  }

  @Test
  void aWholeSnapshotIsAdopted() {
    LocalSgdJoinerState joiner = stateAt(2);

    downloadInBackground(joiner, 0);

    assertThat(requireNonNull(joiner.takeCatchUp()).position().step()).isEqualTo(7);
  }

  @Test
  void aPartOfASnapshotIsNotAdoptedEvenAfterAWholeOne() {
    LocalSgdJoinerState joiner = stateAt(2);

    downloadInBackground(joiner, 0);
    downloadInBackground(joiner, 1);

    assertThat(joiner.takeCatchUp()).isNull();
  }
}
