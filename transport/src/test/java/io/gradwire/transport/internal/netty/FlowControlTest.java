package io.gradwire.transport.internal.netty;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class FlowControlTest {
  /** With its overhead, a message takes a sixteenth of a MiB. */
  private static final int MESSAGE_BYTES = (1 << 16) - 256;

  private static int fill(FlowControl sender) {
    int messages = 0;
    for (; sender.isWritable(); messages++) {
      sender.spendCredit(MESSAGE_BYTES);
    }
    return messages;
  }

  @ParameterizedTest
  @CsvSource({"16, false, 256", "16, true, 32", "1, true, 16"})
  void aFullWindowOpensAgainAsTheReceiverConsumes(int mebibytes, boolean narrow, int fit) {
    FlowControl sender = new FlowControl(1 << 20, mebibytes << 20);
    FlowControl receiver = new FlowControl(mebibytes << 20, 1 << 20);
    if (narrow) {
      sender.shrinkWindow();
    }
    for (int round = 0; round < 3; round++) {
      assertThat(fill(sender)).isEqualTo(fit);
      for (int i = 0; i < fit; i++) {
        assertThat(receiver.admit(MESSAGE_BYTES)).isTrue();
        if (receiver.consume(MESSAGE_BYTES)) {
          sender.grantCredit(receiver.takeCredit());
        }
      }
    }
  }
}
