package io.gradwire.server;

import static io.gradwire.server.WorkerSteps.MIXED;
import static io.gradwire.server.WorkerSteps.filled;
import static io.gradwire.server.WorkerSteps.gradient;
import static io.gradwire.server.WorkerSteps.options;
import static io.gradwire.server.WorkerSteps.pull;
import static io.gradwire.server.WorkerSteps.pushAsync;
import static io.gradwire.server.WorkerSteps.round;
import static io.gradwire.server.WorkerSteps.toFloats;
import static io.gradwire.server.WorkerSteps.weight;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.GradientReducer;
import io.gradwire.LocalGroup;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests synchronous rounds against the all-reduce that they replace. */
class SyncRoundsTest {
  private static final int STEPS = 3;

  private static List<float[]> reduced(int workers, Layout layout) {
    return LocalGroup.run(
            workers,
            world -> {
              GradientReducer reducer = world.reducer("model", layout, Compression.parse("none"));
              List<float[]> means = new ArrayList<>();
              for (int step = 0; step < STEPS; step++) {
                means.add(gradient(step, world.rank(), layout));
                reducer.reduce(Tensor.wrap(means.get(step)), weight(step, world.rank()));
              }
              return means;
            })
        .get(0);
  }

  private static void assertSameAsReducer(LoopbackCluster cluster, int count, Layout layout) {
    List<ServerTensor> workers = cluster.workers(count, layout, TensorOptions.defaults());
    List<float[]> expected = reduced(count, layout);
    for (int step = 0; step < STEPS; step++) {
      assertThat(round(workers, step)).as("step %d", step).isEqualTo(expected.get(step));
    }
  }

  @ParameterizedTest
  @CsvSource({"1,1", "1,3", "2,2", "3,1", "3,3", "5,2"})
  void theMeanHasTheBitsOfAReducer(int workers, int servers) {
    try (LoopbackCluster cluster = new LoopbackCluster(servers)) {
      assertSameAsReducer(cluster, workers, MIXED);
    }
  }

  /** Three or more frames of this size are added one at a time. */
  @ParameterizedTest
  @CsvSource({"2,100000000", "3,100000000", "5,0"})
  void largeFramesGiveAReducersBitsFromMemoryOrFromFiles(int workers, long bufferBytes) {
    Layout layout =
        Layout.builder()
            .add("mean", Layout.Kind.STATISTIC, 501)
            .add("W", 70_001)
            .add("frozen", Layout.Kind.FROZEN, 11)
            .add("b", Layout.Kind.DENSE, 29)
            .build();
    try (LoopbackCluster cluster =
        new LoopbackCluster(1, (index, server) -> server.bufferBytes(bufferBytes))) {
      assertSameAsReducer(cluster, workers, layout);
    }
  }

  private static Tensor narrow(DataType type, float[] values) {
    Tensor tensor =
        Tensor.wrap(
            ByteBuffer.allocateDirect(2 * values.length).order(ByteOrder.LITTLE_ENDIAN), type);
    tensor.write(0, values, 0, values.length);
    return tensor;
  }

  @ParameterizedTest
  @ValueSource(strings = {"FLOAT16", "BFLOAT16"})
  void tensorsOfSixteenBitsGetTheBitsOfAReducer(DataType type) {
    List<float[]> expected =
        LocalGroup.run(
            3,
            world -> {
              Tensor tensor = narrow(type, gradient(0, world.rank(), MIXED));
              world
                  .reducer("model", MIXED, Compression.parse("none"))
                  .reduce(tensor, weight(0, world.rank()));
              return toFloats(tensor);
            });
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      List<ServerTensor> workers = cluster.workers(3, MIXED, TensorOptions.defaults());
      List<Tensor> tensors =
          IntStream.range(0, 3).mapToObj(rank -> narrow(type, gradient(0, rank, MIXED))).toList();
      IntStream.range(0, 3)
          .mapToObj(i -> workers.get(i).pushPullAsync(tensors.get(i), weight(0, i), tensors.get(i)))
          .toList()
          .forEach(CompletableFuture::join);
      assertThat(tensors)
          .allSatisfy(tensor -> assertThat(toFloats(tensor)).isEqualTo(expected.get(0)));
    }
  }

  @ParameterizedTest
  @CsvSource({
    "sync,mean,none",
    "sync,sum,int8",
    "async,sum,none",
    "ssp:2,mean,topk:density=1",
    "async,sum,lz4"
  })
  void anyLengthWorksEvenWithFewerElementsThanServers(String mode, String rule, String codec) {
    try (LoopbackCluster cluster = new LoopbackCluster(3)) {
      ServerClient client = cluster.client(0);
      for (int length : new int[] {0, 1, 2, 7, 2305}) {
        TensorOptions options = options(mode, rule).pushes(Compression.parse(codec));
        ServerTensor tensor = client.init("t" + length, Layout.flat(length), options);
        assertThat(pull(tensor)).isEqualTo(new float[length]);
        float[] out = new float[length];
        assertThat(tensor.pushPull(Tensor.wrap(filled(length, 127)), 1, Tensor.wrap(out)).version())
            .isEqualTo(1);
        assertThat(out).isEqualTo(filled(length, 127));
        assertThat(pull(client.open("t" + length))).isEqualTo(out);
      }
    }
  }

  @Test
  void aPushThatFp16CannotHoldIsLeftOutOnEveryServer() {
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      TensorOptions fp16 = TensorOptions.defaults().pushes(Compression.parse("fp16"));
      List<ServerTensor> workers = cluster.workers(2, Layout.flat(2), fp16);
      CompletableFuture<Receipt> tooLarge = pushAsync(workers.get(0), 1, 1e6f);
      pushAsync(workers.get(1), 1, 65_504).join();
      assertThat(tooLarge.join().leftOut()).isEqualTo(Map.of(0, Round.Reason.NOT_FINITE));
      assertThat(pull(workers.get(0))).containsExactly(1, 65_504);
    }
  }

  @Test
  void aWorkerWithNanOrWithoutWeightIsLeftOutOnEveryServer() {
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      List<ServerTensor> workers = cluster.workers(3, Layout.flat(2), TensorOptions.defaults());
      List<CompletableFuture<Receipt>> calls =
          List.of(
              pushAsync(workers.get(0), 100, Float.NaN),
              workers.get(1).pushAsync(Tensor.wrap(new float[] {100, 100}), 0),
              workers.get(2).pushAsync(Tensor.wrap(new float[] {1, 2}), 4));
      for (CompletableFuture<Receipt> call : calls) {
        assertThat(call.join().contributors()).containsExactly(2);
        assertThat(call.join().totalWeight()).isEqualTo(4);
        assertThat(call.join().leftOut())
            .isEqualTo(Map.of(0, Round.Reason.NOT_FINITE, 1, Round.Reason.NO_WEIGHT));
      }
      assertThat(pull(workers.get(0))).containsExactly(1, 2);
    }
  }
}
