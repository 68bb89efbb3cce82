package io.gradwire.server;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.snapshot.SnapshotLoader;
import io.gradwire.internal.snapshot.SnapshotWriter;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.SpooledFrame;
import io.gradwire.server.internal.runtime.RemoteTensor;
import java.util.Arrays;
import java.util.List;
import org.junit.jupiter.api.Test;

class ServerSnapshotRelayTest {
  @Test
  void aModelPassesThroughAServerWithoutACopyOnEitherWorkersHeap() {
    float[] sent = new float[1_500_001];
    float[] received = new float[sent.length];
    for (int i = 0; i < sent.length; i++) {
      sent[i] = (float) i;
    }
    try (LoopbackCluster cluster = new LoopbackCluster(1)) {
      List<ServerTensor> workers =
          cluster.workers(2, Layout.flat(sent.length), WorkerSteps.options("sync", "mean"));
      Frame upload = new SnapshotWriter(() -> List.of(Tensor.wrap(sent)), new FrameSpool()).whole();
      ((RemoteTensor) workers.get(0))
          .call("put", session -> session.putBlob(0, false, upload).thenApply(unused -> true));
      SpooledFrame.release(upload);

      Frame download =
          ((RemoteTensor) workers.get(1)).call("get", session -> session.getBlob(0, false)).bytes();
      assertThat(download).isInstanceOf(SpooledFrame.class);
      SnapshotLoader.loadWhole(() -> List.of(Tensor.wrap(received)), download);
      SpooledFrame.release(download);
    }

    assertThat(Arrays.mismatch(received, sent)).isEqualTo(-1);
  }
}
