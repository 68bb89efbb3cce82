package io.gradwire.internal.wire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.exchange.RoundResult;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.List;
import java.util.Queue;
import java.util.Random;
import org.junit.jupiter.api.Test;

class FrameSpoolTest {
  private record Queued(byte[] bytes, SpooledFrame copy) {}

  private final FrameSpool spool = new FrameSpool();

  @Test
  void aQueueOfFramesKeepsItsBytesOnTheHeapAndAcrossFiles() {
    Random random = new Random(1);
    Queue<Queued> queue = new ArrayDeque<>();
    for (int i = 0; i < 120; i++) {
      byte[] bytes = new byte[random.nextBoolean() ? random.nextInt(3) : random.nextInt(5 << 20)];
      random.nextBytes(bytes);
      queue.add(new Queued(bytes, spool.copy(Frame.of(bytes))));
      if (queue.size() > 8) {
        Queued oldest = queue.remove();
        assertThat(Arrays.mismatch(oldest.copy.toByteArray(), oldest.bytes)).isEqualTo(-1);
        SpooledFrame.release(oldest.copy);
      }
    }
    queue.forEach(each -> SpooledFrame.release(each.copy));
  }

  @Test
  void framesKeepTheirBytesWhileSpaceIsReservedAroundThemAndAfterThatIsCancelled() {
    Random random = new Random(2);
    Queue<Queued> queue = new ArrayDeque<>();
    for (int i = 0; i < 24; i++) {
      if (i % 8 == 0) {
        spool.reserve(12 << 20);
      }
      byte[] bytes = new byte[random.nextInt(3 << 20)];
      random.nextBytes(bytes);
      queue.add(new Queued(bytes, spool.copy(Frame.of(bytes))));
      if (i == 18) {
        spool.cancelReserve();
      }
    }

    assertThat(spool.isReserving()).isFalse();
    for (Queued each : queue) {
      assertThat(Arrays.mismatch(each.copy.toByteArray(), each.bytes)).isEqualTo(-1);
      SpooledFrame.release(each.copy);
    }
  }

  @Test
  void aFrameLastsUntilItsLastReferenceIsReleased() {
    SpooledFrame frame = spool.copy(Frame.of(new byte[5 << 20]));
    SpooledFrame.retain(frame);
    SpooledFrame.release(frame);
    assertThat(frame.toByteArray()).hasSize(5 << 20);

    SpooledFrame.release(frame);
    assertThatThrownBy(frame::toByteArray).isInstanceOf(IllegalStateException.class);
  }

  @Test
  void aDenseResultInAFileReachesItsTensor() {
    float[] sent = new float[1_200_003];
    float[] received = new float[sent.length];
    for (int i = 0; i < sent.length; i++) {
      sent[i] = (float) i;
    }
    PagedFrame bytes = new PagedFrame();
    bytes.resize((long) Float.BYTES * sent.length);
    bytes.asTensor(0, sent.length, Tensor.wrap(sent).dataType()).write(0, sent, 0, sent.length);
    SpooledFrame frame = spool.copy(bytes);

    try (Kernels kernels = new KernelChoice("scalar", 1).open()) {
      new RoundResult(
              0,
              1,
              List.of(0),
              List.of(RoundContributionMetadata.unweighted(0)),
              RoundResult.Format.DENSE,
              List.of(frame))
          .copyTo(Tensor.wrap(received), kernels);
    }
    SpooledFrame.release(frame);

    assertThat(Arrays.mismatch(received, sent)).isEqualTo(-1);
  }
}
