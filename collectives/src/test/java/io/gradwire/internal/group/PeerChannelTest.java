package io.gradwire.internal.group;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.LocalGroup;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.call.PointToPointFrameTransfer;
import java.time.Duration;
import java.util.Arrays;
import java.util.SplittableRandom;
import org.junit.jupiter.api.Test;

/** A large size that a peer announces is allocated only as its bytes arrive. */
class PeerChannelTest {
  private static final int LIMIT = 1 << 30;

  /** Above the eager allocation limit for a new peer. */
  private static final int LARGE = 5_000_004;

  @Test
  void aLargeFrameThatNeverArrivesIsNotAllocated() {
    PagedFrame frame = new PagedFrame();
    PointToPointFrameTransfer intake =
        PointToPointFrameTransfer.receiveFrom(
            0,
            frame,
            new PointToPointFrameTransfer.Limits(false, LIMIT, 100),
            Duration.ofSeconds(1));
    assertThat(intake.accepts("a notice of " + LIMIT + " bytes")).isFalse();
    assertThat(intake.accepts("a message of " + (LIMIT + 1) + " bytes")).isFalse();
    assertThat(intake.accepts("a message of " + LIMIT + " bytes")).isTrue();
    intake.decode(0, Frame.of(new byte[PointToPointFrameTransfer.CHUNK_BYTES]));
    assertThatThrownBy(() -> intake.decode(1, Frame.of(new byte[1])))
        .isInstanceOf(CorruptAddendException.class);
    assertThat(frame.size()).isLessThanOrEqualTo(100);
  }

  /**
   * The first frame is buffered until complete, and the second goes straight to its destination.
   */
  @Test
  void largeFramesArriveWhole() {
    byte[] given = new byte[LARGE];
    new SplittableRandom(1).nextBytes(given);
    LocalGroup.run(
        2,
        world -> {
          try (PeerChannel line = new PeerChannel(GroupCommunicator.of(world), 1 - world.rank())) {
            for (int turn = 0; turn < 2; turn++) {
              if (world.rank() == 0) {
                line.send(PagedFrame.cast(Frame.of(given))).join();
              } else {
                PagedFrame frame = new PagedFrame();
                line.receive(frame, false, LIMIT);
                assertThat(Arrays.mismatch(frame.toByteArray(), given)).isEqualTo(-1);
              }
            }
          }
          return true;
        });
  }
}
