package io.gradwire.internal.snapshot;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.GroupLostException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.wire.FrameSpool;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

class SnapshotLoaderTest {
  /** Random bytes, so that the tensors hold NaNs of every payload. */
  private static final class RandomState implements SnapshotStateAccessor {
    final byte[] shared;
    final byte[] own;
    final DataType type;
    int completions;

    RandomState(long seed, DataType type, int sharedBytes, int ownBytes) {
      this.type = type;
      shared = new byte[sharedBytes];
      own = new byte[ownBytes];
      Random random = new Random(seed);
      random.nextBytes(shared);
      random.nextBytes(own);
    }

    @Override
    public List<Tensor> sharedTensors() {
      return List.of(Tensor.wrap(ByteBuffer.wrap(shared).order(ByteOrder.LITTLE_ENDIAN), type));
    }

    @Override
    public List<Tensor> ownTensors() {
      return List.of(Tensor.wrap(ByteBuffer.wrap(own).order(ByteOrder.LITTLE_ENDIAN), type));
    }

    @Override
    public void onTensorsLoaded() {
      completions++;
    }
  }

  private static RandomState state(long seed, int sharedBytes, int ownBytes) {
    return new RandomState(seed, DataType.FLOAT32, sharedBytes, ownBytes);
  }

  private static SnapshotWriter writerOf(SnapshotStateAccessor state) {
    return new SnapshotWriter(state, new FrameSpool());
  }

  @ParameterizedTest
  @EnumSource(DataType.class)
  void piecesInAnyOrderGiveTheSameBits(DataType type) {
    RandomState source = new RandomState(1, type, 400_004, 1_004);
    RandomState target = new RandomState(2, type, 400_004, 1_004);
    try (SnapshotWriter writer = writerOf(source)) {
      SnapshotLoader loader = new SnapshotLoader(target, writer.manifest());
      for (int index = writer.pieceCount() - 1; index >= 0; index--) {
        assertThat(target.completions).isZero();
        assertThat(loader.load(index, writer.piece(index))).isTrue();
      }
    }
    assertThat(target.completions).isEqualTo(1);
    assertThat(Arrays.mismatch(target.shared, source.shared)).isEqualTo(-1);
    assertThat(target.own).isEqualTo(source.own);
  }

  @Test
  void thePiecesThatAreCopiedWithTheChecksumsOutlastAChangeOfTheModel() {
    RandomState source = state(1, 6400, 640);
    RandomState target = state(2, 6400, 640);
    try (SnapshotWriter writer = writerOf(source)) {
      SnapshotLoader loader =
          new SnapshotLoader(target, writer.manifest(writer.sharedPieceCount()));
      Arrays.fill(source.own, (byte) 0);
      for (int index = 0; index < writer.pieceCount(); index++) {
        assertThat(loader.load(index, writer.piece(index))).isTrue();
      }
    }

    assertThat(target.own).isEqualTo(state(1, 6400, 640).own);
  }

  @Test
  void aPieceOfAnotherModelOrPlaceOrSizeChangesNothing() {
    RandomState target = state(2, 6400, 0);
    try (SnapshotWriter writer = writerOf(state(1, 6400, 0));
        SnapshotWriter other = writerOf(state(3, 6400, 0))) {
      SnapshotLoader loader = new SnapshotLoader(target, writer.manifest());

      assertThat(loader.load(0, other.piece(0))).isFalse();
      assertThat(loader.load(0, writer.piece(1))).isFalse();
      assertThat(loader.load(0, Frame.of(new byte[4]))).isFalse();
      assertThat(loader.load(-1, writer.piece(0))).isFalse();
    }
    assertThat(target.shared).isEqualTo(state(2, 6400, 0).shared);
  }

  @Test
  void aStateWithoutTensorsOfItsOwnSkipsThoseOfTheSnapshot() {
    RandomState source = state(1, 640, 640);
    RandomState target = state(2, 640, 0);

    SnapshotLoader.loadWhole(target, writerOf(source).whole());

    assertThat(target.shared).isEqualTo(source.shared);
  }

  @Test
  void theLastDonorSendsAllThatIsNotSharedAndTheOthersDivideTheRest() {
    SnapshotWriter writer = writerOf(state(1, 6400, 12_800));

    assertThat(List.of(writer.sliceStart(0, 3), writer.sliceStart(1, 3), writer.sliceStart(2, 3)))
        .containsExactly(0, 8, writer.sharedPieceCount());
  }

  @Test
  void aSnapshotOfAnotherSizeOrCutShortIsRefused() {
    byte[] whole = writerOf(state(1, 640, 64)).whole().toByteArray();

    assertThatThrownBy(() -> SnapshotLoader.loadWhole(state(2, 640, 128), Frame.of(whole)))
        .isInstanceOf(GroupLostException.class)
        .hasMessageContainingAll("704 bytes", "768");
    for (int length : new int[] {0, 10, whole.length - 1}) {
      Frame cut = Frame.of(Arrays.copyOf(whole, length));
      assertThatThrownBy(() -> SnapshotLoader.loadWhole(state(2, 640, 64), cut))
          .isInstanceOf(GroupLostException.class)
          .hasMessageContaining("damaged");
    }
  }
}
