package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.Tensor;
import io.gradwire.transport.internal.StreamId;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

/** What may and what may not overtake a send, whose messages the receiver's network holds back. */
class OvertakingTest {
  @Test
  void aSmallCallFinishesWhileAnEarlierLargeSendIsStuck() throws Exception {
    // The tensor exceeds a stream's window, so the send cannot end while it is held back.
    float[] large = LocalGroup.gaussian(1, 5_000_000);
    try (ElasticGroup group = new ElasticGroup(2, 2)) {
      group.run(
          world -> {
            DisconnectableTransport network = group.transportOf(world);
            network.delay(StreamId.SENDS);
            world.barrier();
            float[] values = world.rank() == 0 ? large : new float[large.length];
            CompletableFuture<Void> transfer =
                world.rank() == 0
                    ? world.sendAsync(Tensor.wrap(values), 1)
                    : world.receiveAsync(Tensor.wrap(values), 0);

            float[] small = {1};
            for (int call = 0; call < 10; call++) {
              world.allReduce(Tensor.wrap(small), ReduceOp.SUM);
            }

            assertThat(small).containsExactly(1024);
            assertThat(transfer).isNotDone();
            world.barrier();
            network.endDelay();
            transfer.get();
            assertThat(values).isEqualTo(large);
            return null;
          });
    }
  }

  @Test
  void theNewsThatASenderHasFailedDoesNotOvertakeItsSends() throws Exception {
    try (ElasticGroup group = new ElasticGroup(2, 2)) {
      group.run(
          world -> {
            if (world.rank() == 0) {
              world.barrier();
              world.send(Tensor.wrap(new float[] {7}), 1);
              Thread.currentThread().interrupt();
              assertThatThrownBy(world::barrier).isInstanceOf(GroupLostException.class);
              assertThat(Thread.interrupted()).isTrue();
              return null;
            }
            DisconnectableTransport network = group.transportOf(world);
            network.delay(StreamId.SENDS);
            world.barrier();
            network.delayedCloses.acquire();
            float[] values = new float[1];
            CompletableFuture<Void> receive = world.receiveAsync(Tensor.wrap(values), 0);
            // Once this send has ended, the worker has handled all that came on the other streams.
            world.send(Tensor.wrap(new float[1]), 0);

            network.endDelay();

            receive.get();
            assertThat(values).containsExactly(7);
            return null;
          });
    }
  }
}
