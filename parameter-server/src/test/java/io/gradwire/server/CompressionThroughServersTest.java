package io.gradwire.server;

import static io.gradwire.server.WorkerSteps.MIXED;
import static io.gradwire.server.WorkerSteps.SUM;
import static io.gradwire.server.WorkerSteps.assertClose;
import static io.gradwire.server.WorkerSteps.distance;
import static io.gradwire.server.WorkerSteps.gradient;
import static io.gradwire.server.WorkerSteps.options;
import static io.gradwire.server.WorkerSteps.pull;
import static io.gradwire.server.WorkerSteps.push;
import static io.gradwire.server.WorkerSteps.round;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Compressor;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;

/** Tests every codec for pushes and pulls, against a standalone compressor. */
class CompressionThroughServersTest {
  private static final int LENGTH = (int) MIXED.length();

  static List<String> pulls() {
    return List.of(
        "none",
        "lz4",
        "fp16",
        "bf16",
        "int8",
        "int4:rounding=stochastic",
        "int2",
        "sign:block=8",
        "topk:density=0.1",
        "topk:density=0.1,bits=4,scope=tensor,warmup=3",
        "int8; V=topk:density=0.1");
  }

  static Stream<String> pushes() {
    return Stream.concat(
        pulls().stream(),
        Stream.of("dgc:momentum=0.9", "dgc:density=0.05,momentum=0.5,nesterov=true,masking=true"));
  }

  private static float[] roundTrip(Compressor compressor, float[] values) {
    float[] decoded = new float[values.length];
    compressor.decompress(compressor.compress(Tensor.wrap(values)), Tensor.wrap(decoded));
    return decoded;
  }

  private static void add(float[] sum, float[] addend) {
    IntStream.range(0, sum.length).forEach(i -> sum[i] += addend[i]);
  }

  @ParameterizedTest
  @MethodSource("pushes")
  void aServerAddsWhatACompressorWouldSend(String spec) {
    Compression codec = Compression.parse(spec);
    try (LoopbackCluster cluster = new LoopbackCluster(1);
        Compressor compressor = codec.compressor(MIXED)) {
      ServerTensor tensor =
          cluster.client(0).init("t", MIXED, SUM.pushes(codec).pulls(Compression.parse("none")));
      float[] expected = new float[LENGTH];
      for (int step = 0; step < 5; step++) {
        push(tensor, gradient(step, 0, MIXED));
        add(expected, roundTrip(compressor, gradient(step, 0, MIXED)));
        assertThat(pull(tensor)).as("step %d", step).isEqualTo(expected);
      }
    }
  }

  @ParameterizedTest
  @MethodSource("pulls")
  void aClientPullsWhatACompressorWithFeedbackWouldSend(String spec) {
    Compression codec =
        Compression.parse(
            spec.endsWith("f16") || spec.equals("fp16") ? spec + ":feedback=true" : spec);
    try (LoopbackCluster cluster = new LoopbackCluster(1);
        Compressor compressor = codec.compressor(MIXED)) {
      ServerClient client = cluster.client(0);
      ServerTensor sum = client.init("sum", MIXED, SUM.pulls(Compression.parse(spec)));
      ServerTensor mean =
          client.init("mean", MIXED, TensorOptions.defaults().pulls(Compression.parse(spec)));
      float[] expected = new float[LENGTH];
      for (int step = 0; step < 5; step++) {
        float[] change = roundTrip(compressor, gradient(step, 0, MIXED));
        add(expected, change);
        push(sum, gradient(step, 0, MIXED));
        push(mean, gradient(step, 0, MIXED));
        assertThat(pull(sum)).as("step %d", step).isEqualTo(expected);
        assertThat(pull(mean)).as("step %d", step).isEqualTo(change);
      }
    }
  }

  @ParameterizedTest
  @MethodSource("pushes")
  void workersAndALateReaderHoldTheSameBitsUnderSync(String spec) {
    try (LoopbackCluster cluster = new LoopbackCluster(3)) {
      List<ServerTensor> workers =
          cluster.workers(2, MIXED, options("sync", "sgd").pushes(Compression.parse(spec)));
      IntStream.range(0, 3).forEach(step -> round(workers, step));
      assertThat(round(workers, 3))
          .isEqualTo(pull(cluster.client(7).open("model")))
          .isNotEqualTo(new float[LENGTH]);
    }
  }

  /** Pushes of zeros drain the residuals of both directions. */
  @ParameterizedTest
  @CsvSource({
    "sync,topk:density=0.1",
    "async,'topk:density=0.2,bits=8'",
    "ssp:1,int4",
    "sync,int2"
  })
  void nothingIsLostInEitherDirection(String mode, String spec) {
    TensorOptions options = options(mode, "sum").pushes(Compression.parse(spec));
    ReferenceOptimizer exact = new ReferenceOptimizer("sum", MIXED, new float[LENGTH]);
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      ServerTensor tensor = cluster.client(0).init("t", MIXED, options.pulls(options.pushes()));
      for (int step = 0; step < 4; step++) {
        push(tensor, gradient(step, 0, MIXED));
        exact.update(List.of(gradient(step, 0, MIXED)), new double[] {1}, 1);
      }
      assertThat(distance(pull(tensor), exact.values())).isGreaterThan(0.1);
      for (int step = 0; step < 25; step++) {
        push(tensor, new float[LENGTH]);
      }
      assertClose(pull(tensor), exact.values());
    }
  }

  @Test
  void clippingTakesTheNormOfTheWholeGradientAcrossServers() {
    TensorOptions options = SUM.pushes(Compression.parse("topk:density=1,clip=1"));
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      ServerTensor tensor = cluster.client(0).init("t", Layout.flat(2), options);
      push(tensor, 30, 40);
      assertClose(pull(tensor), new float[] {0.6f, 0.8f});
      push(tensor, 0.4f, 0.2f);
      assertClose(pull(tensor), new float[] {1, 1});
    }
  }

  @Test
  void aShortBatchDoesNotAmplifyTheResidual() {
    TensorOptions options =
        TensorOptions.defaults()
            .pushes(Compression.parse("topk:density=0.5"))
            .pulls(Compression.parse("none"));
    try (LoopbackCluster cluster = new LoopbackCluster(1)) {
      ServerTensor tensor = cluster.client(0).init("t", Layout.flat(2), options);
      tensor.push(Tensor.wrap(new float[] {4, 3}), 64);
      tensor.push(Tensor.wrap(new float[] {0, 2}), 1);
      assertThat(pull(tensor)).containsExactly(0, 3 + 2f / 64);
    }
  }

  @ParameterizedTest
  @CsvSource({
    "sync,int8,0.0001",
    "sync,topk:density=0.05,0.05",
    "async,int8,0.0001",
    "async,topk:density=0.05,0.05"
  })
  void varyingWeightsDoNotShortenTheSteps(String consistency, String spec, double error) {
    int steps = 400;
    TensorOptions options =
        options(consistency, "sgd:rate=1")
            .pushes(Compression.parse(spec))
            .pulls(Compression.parse("none"));
    try (LoopbackCluster cluster = new LoopbackCluster(1)) {
      ServerTensor tensor = cluster.client(0).init("t", Layout.flat(20), options);
      Random random = new Random(1);
      for (int step = 0; step < steps; step++) {
        tensor.push(Tensor.wrap(WorkerSteps.filled(20, 1)), Math.exp(random.nextGaussian()));
      }
      float[] values = pull(tensor);
      assertThat(
              IntStream.range(0, 20).mapToDouble(i -> -values[i] / steps).average().orElseThrow())
          .isCloseTo(1, within(error));
    }
  }
}
