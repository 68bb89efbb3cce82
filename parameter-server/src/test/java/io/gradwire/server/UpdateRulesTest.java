package io.gradwire.server;

import static io.gradwire.server.WorkerSteps.MIXED;
import static io.gradwire.server.WorkerSteps.assertClose;
import static io.gradwire.server.WorkerSteps.gradient;
import static io.gradwire.server.WorkerSteps.options;
import static io.gradwire.server.WorkerSteps.pull;
import static io.gradwire.server.WorkerSteps.push;
import static io.gradwire.server.WorkerSteps.round;
import static io.gradwire.server.WorkerSteps.weight;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.server.internal.client.ServerTensorOpenArguments;
import io.gradwire.server.internal.config.ConsistencyMode;
import io.gradwire.server.internal.config.ServerTensorDescriptor;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.server.internal.runtime.DefaultServerClient;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests the servers' update rules against a {@link ReferenceOptimizer}. */
class UpdateRulesTest {
  private static final float[] START = gradient(99, 0, MIXED);

  static List<String> rules() {
    return List.of(
        "mean",
        "sum",
        "sgd:rate=0.1",
        "momentum:rate=0.1,momentum=0.8",
        "momentum:rate=0.1,nesterov=true",
        "adam:rate=0.1",
        "adam:rate=0.1,beta1=0.5,beta2=0.7,epsilon=0.01");
  }

  private static void update(ReferenceOptimizer reference, int step, int workers, Layout layout) {
    reference.update(
        IntStream.range(0, workers).mapToObj(rank -> gradient(step, rank, layout)).toList(),
        IntStream.range(0, workers).mapToDouble(rank -> weight(step, rank)).toArray(),
        1);
  }

  @ParameterizedTest
  @MethodSource("rules")
  void aRoundAppliesTheRuleToTheWeightedMean(String rule) {
    TensorOptions options = options("sync", rule);
    float[] start = rule.equals("mean") ? new float[START.length] : START;
    ReferenceOptimizer reference = new ReferenceOptimizer(options.rule(), MIXED, start);
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      if (!rule.equals("mean")) {
        cluster.client(9).init("model", MIXED, Tensor.wrap(start), options);
      }
      List<ServerTensor> workers = cluster.workers(3, MIXED, options);
      for (int step = 0; step < 5; step++) {
        if (step == 3 && rule.contains("rate")) {
          workers.get(0).setRate(0.02);
          workers.get(1).setRate(7);
          reference.setRate(0.02);
        }
        update(reference, step, 3, MIXED);
        assertClose(round(workers, step), reference.values());
      }
    }
  }

  /** Frames of this size are added one at a time, and Adam works on them in several tiles. */
  @ParameterizedTest
  @ValueSource(strings = {"sum", "momentum", "adam"})
  void largeRangesFollowTheSameRule(String rule) {
    Layout layout = Layout.builder().add("mean", Layout.Kind.STATISTIC, 7).add("W", 30_001).build();
    TensorOptions options = options("sync", rule);
    ReferenceOptimizer reference =
        new ReferenceOptimizer(options.rule(), layout, new float[30_008]);
    try (LoopbackCluster cluster = new LoopbackCluster(1)) {
      List<ServerTensor> workers = cluster.workers(3, layout, options);
      for (int step = 0; step < 2; step++) {
        update(reference, step, 3, layout);
        assertClose(round(workers, step), reference.values());
      }
    }
  }

  @ParameterizedTest
  @MethodSource("rules")
  void aStalePushIsScaledByTheUpdatesThatItsWorkerHadNotSeen(String rule) {
    TensorOptions options = options("async", rule);
    ReferenceOptimizer reference = new ReferenceOptimizer(options.rule(), MIXED, START);
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      List<ServerTensor> workers =
          IntStream.range(0, 3)
              .mapToObj(i -> cluster.client(i).init("model", MIXED, Tensor.wrap(START), options))
              .toList();
      int[] unseen = new int[3];
      SplittableRandom random = new SplittableRandom(5);
      for (int step = 0; step < 20; step++) {
        int rank = random.nextInt(3);
        float[] values = gradient(step, rank, MIXED);
        reference.update(List.of(values), new double[] {1}, 1.0 / (1 + unseen[rank]));
        boolean pulls = random.nextBoolean();
        Tensor tensor = Tensor.wrap(values);
        Receipt receipt =
            pulls
                ? workers.get(rank).pushPull(tensor, weight(step, rank), tensor)
                : workers.get(rank).push(tensor, weight(step, rank));
        assertThat(receipt.staleness()).as("step %d", step).isEqualTo(unseen[rank]);
        assertThat(receipt.version()).isEqualTo(step + 1);
        assertThat(receipt.contributors()).containsExactly(rank);
        unseen[(rank + 1) % 3]++;
        unseen[(rank + 2) % 3]++;
        if (pulls) {
          unseen[rank] = 0;
          assertClose(values, reference.values());
        }
      }
      assertClose(pull(workers.get(0)), reference.values());
    }
  }

  @ParameterizedTest
  @CsvSource({"sync,adam,1e13", "async,sum,Infinity", "ssp:1,mean,1e25", "async,sgd,NaN"})
  void aPushBeyondTheLimitChangesNothingAndAStreakOfThemFails(String mode, String rule, float bad) {
    TensorOptions options = options(mode, rule).pushes(Compression.parse("topk:density=0.5"));
    try (LoopbackCluster cluster = new LoopbackCluster(2)) {
      ServerClient client = cluster.client(4);
      ServerTensor tensor = client.init("hit", Layout.flat(4), options);
      ServerTensor twin = client.init("twin", Layout.flat(4), options);
      push(tensor, 1, 2, 3, 4);
      push(twin, 1, 2, 3, 4);
      for (int i = 0; i < 31; i++) {
        Receipt receipt = push(tensor, 5, 5, 5, bad);
        assertThat(receipt.contributors()).isEmpty();
        assertThat(receipt.leftOut()).isEqualTo(Map.of(4, Round.Reason.NOT_FINITE));
      }
      assertThatThrownBy(() -> push(tensor, bad, 5, 5, 5))
          .isInstanceOf(NonFiniteException.class)
          .hasMessageContaining("32 times in a row");
      push(tensor, 2, 1, 4, 3);
      push(twin, 2, 1, 4, 3);
      assertThat(pull(tensor)).isEqualTo(pull(twin));
    }
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "mean",
        "sum",
        "momentum:rate=1e6,momentum=0.999999,nesterov=true",
        "adam:rate=1e6,beta1=0.999999,beta2=0,epsilon=1e-12"
      })
  void theLargestPushesAndRatesLeaveTheTensorFinite(String rule) {
    float most = rule.contains("rate") ? 1e12f : 1e24f;
    try (LoopbackCluster cluster = new LoopbackCluster(1)) {
      ServerClient client = cluster.client(0);
      for (String pulls : List.of("none", "topk:density=0.25", "fp16", "sign")) {
        TensorOptions options = options("async", rule).pulls(Compression.parse(pulls));
        ServerTensor tensor = client.init(pulls, Layout.flat(4), options);
        for (int step = 0; step < 20; step++) {
          float value = step % 4 == 0 ? most : 0;
          assertThat(push(tensor, value, -value, most, 1e-40f).contributors()).hasSize(1);
        }
        for (float value : pull(tensor)) {
          assertThat(value).as(pulls).isFinite();
        }
      }
    }
  }

  @ParameterizedTest
  @ValueSource(floats = {Float.NaN, Float.NEGATIVE_INFINITY, Float.MAX_VALUE})
  void initialValuesMustBeFiniteUnlessTheyAreFrozen(float bad) {
    Layout layout = Layout.builder().add("W", 2).add("mask", Layout.Kind.FROZEN, 1).build();
    TensorOptions options = options("async", "mean").pulls(Compression.parse("topk:density=1"));
    try (LoopbackCluster cluster = new LoopbackCluster(1)) {
      ServerClient client = cluster.client(0);
      assertThatThrownBy(
              () -> client.init("t", layout, Tensor.wrap(new float[] {0, bad, 0}), options))
          .isInstanceOf(NonFiniteException.class)
          .hasMessageContaining("initial values of \"t\"");
      ServerTensor tensor = client.init("t", layout, Tensor.wrap(new float[] {0, 1, bad}), options);
      push(tensor, 3, 4, Float.NaN);
      assertThat(pull(tensor)).containsExactly(3, 4, bad);
    }
  }

  /** A replica's initial values take this path, which skips the check above. */
  @ParameterizedTest
  @ValueSource(floats = {Float.NaN, Float.MAX_VALUE})
  void aServerSurvivesInitialValuesThatAreNotFinite(float bad) {
    Compression sparse = Compression.parse("topk:density=1");
    ServerTensorDescriptor descriptor =
        new ServerTensorDescriptor(
            Layout.flat(2),
            sparse,
            sparse,
            ConsistencyMode.ASYNC,
            UpdateRuleSpec.parse("mean"),
            List.of());
    ServerTensorOpenArguments options =
        new ServerTensorOpenArguments(descriptor, Tensor.wrap(new float[] {0, bad}), 0, 0, 1, 1);
    try (LoopbackCluster cluster = new LoopbackCluster(1)) {
      ServerTensor tensor = ((DefaultServerClient) cluster.client(0)).open("t", options);
      push(tensor, 3, 4);
      assertThat(pull(tensor)).containsExactly(3, bad);
    }
  }
}
