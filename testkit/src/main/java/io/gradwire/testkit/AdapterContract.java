package io.gradwire.testkit;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.gradwire.Communicator;
import io.gradwire.testkit.internal.adapter.InMemoryTestJob;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * The tests that every framework adapter must pass, whether built in or your own. Extend it in a
 * JUnit 5 test, and implement {@link #newModel}. The suite trains such models as a user would, and
 * compares them with one that the framework has trained alone.
 *
 * <p>Its two workers are threads of this JVM, and it opens no sockets. It does not cover sharding
 * or pipelines.
 */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
public abstract class AdapterContract {
  private static final int EPOCHS = 3;

  /** The error that rounding may cause, as a share of the distance that the weights have moved. */
  private static final double ROUNDING = 1e-3;

  /** The same under dgc, where a schedule acts on the whole momentum. Some frameworks' does not. */
  private static final double ROUNDING_AND_SCHEDULE = 0.1;

  /**
   * A small model of the framework under test, with its optimizer and training loop. One thread at
   * a time uses it. Methods that later versions add will have defaults.
   */
  public interface TestModel extends AutoCloseable {
    /**
     * Attaches the model to a group. It is called at most once, and the suite closes the replica.
     */
    Replica attach(Communicator world, ReplicaOptions options);

    /**
     * Trains on each batch and then ends the epoch. A model that is not attached must train by the
     * framework alone, without gradwire.
     *
     * @param batches the numbers of each batch's examples; a number must give the same example on
     *     every thread
     */
    void trainEpoch(List<int[]> batches);

    /** Halves the learning rate as a program would. Do nothing if a program cannot. */
    void halveLearningRate();

    /** A copy of the weights that the framework computes with. */
    float[] copyWeights();

    /** Frees the model, at the end of the test. */
    @Override
    default void close() {}
  }

  private final List<TestModel> created = new ArrayList<>();

  /** Creates the suite. JUnit instantiates the subclass. */
  protected AdapterContract() {}

  /**
   * Creates a model whose initial weights depend on the seed, and on nothing else. Its loss must be
   * a mean over the examples, with no dropout or batch norm. To test most of the adapter, train it
   * by SGD with momentum, at a rate that falls by about 1% in each step.
   */
  protected abstract TestModel newModel(int seed);

  /** The specs to check. Leave out {@code dgc} if the adapter does not support it. */
  protected List<String> specs() {
    return List.of("none", "int4", "topk", "dgc", "powersgd", "local", "diloco:every=2");
  }

  private TestModel model(int seed) {
    TestModel model = newModel(seed);
    created.add(model);
    return model;
  }

  /** A model for each rank. They start from different weights. */
  private List<TestModel> models(int firstSeed) {
    return List.of(model(firstSeed), model(firstSeed + 1));
  }

  @AfterEach
  void closeModels() {
    created.forEach(TestModel::close);
    created.clear();
  }

  /** A rank's batches in an epoch. Rank 1 has fewer than rank 0, and they are smaller. */
  private static List<int[]> batches(int rank) {
    int size = rank == 0 ? 6 : 2;
    return IntStream.range(0, rank == 0 ? 4 : 3)
        .mapToObj(batch -> IntStream.range(0, size).map(i -> 100 * rank + 10 * batch + i).toArray())
        .toList();
  }

  /** The batches with which one worker takes the steps that both ranks take together. */
  private static List<int[]> mergedBatches(int batchesPerRound) {
    return IntStream.range(0, batches(0).size() / batchesPerRound)
        .mapToObj(
            round ->
                Stream.of(batches(0), batches(1))
                    .flatMap(
                        own ->
                            own.stream()
                                .skip((long) round * batchesPerRound)
                                .limit(batchesPerRound))
                    .flatMapToInt(Arrays::stream)
                    .toArray())
        .toList();
  }

  /** Runs a program on both ranks of a job, each with its model attached, and closes the job. */
  private static void run(
      InMemoryTestJob job,
      List<TestModel> models,
      ReplicaOptions options,
      Consumer<Worker> program) {
    try (job) {
      job.run(world -> attachAndRun(world, models.get(world.rank()), options, program));
    }
  }

  private static void attachAndRun(
      Communicator world, TestModel model, ReplicaOptions options, Consumer<Worker> program) {
    try (Replica replica = model.attach(world, options)) {
      program.accept(new Worker(world, model, replica));
    }
  }

  private static InMemoryTestJob group() {
    return InMemoryTestJob.ofGroup(InMemoryTestJob.SIZE);
  }

  /** One rank's attached model. */
  private record Worker(Communicator world, TestModel model, Replica replica) {
    void trainEpoch() {
      long before = replica.epoch();
      model.trainEpoch(batches(world.rank()));
      assertTrue(replica.epoch() > before, "the adapter has not called endEpoch");
    }

    void trainUntil(long epoch) {
      while (replica.epoch() < epoch) {
        trainEpoch();
      }
    }
  }

  /** Trains both ranks from different seeds, and returns the weights that both end with. */
  private float[] trainTogether(InMemoryTestJob job, ReplicaOptions options) {
    List<TestModel> models = models(0);
    run(
        job,
        models,
        options,
        worker -> {
          worker.trainUntil(EPOCHS);
          worker.replica.sync();
        });
    return commonWeights(models);
  }

  private static float[] commonWeights(List<TestModel> models) {
    assertArrayEquals(
        models.get(0).copyWeights(), models.get(1).copyWeights(), "the ranks' weights");
    return models.get(0).copyWeights();
  }

  private float[] trainAlone(int batchesPerRound) {
    TestModel model = model(0);
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
      model.trainEpoch(mergedBatches(batchesPerRound));
    }
    return model.copyWeights();
  }

  /** The dot product of the changes from {@code start} to {@code a} and to {@code b}. */
  private static double dotOfChanges(float[] start, float[] a, float[] b) {
    return IntStream.range(0, start.length)
        .mapToDouble(i -> ((double) a[i] - start[i]) * ((double) b[i] - start[i]))
        .sum();
  }

  private static double distance(float[] from, float[] to) {
    return Math.sqrt(dotOfChanges(from, to, to));
  }

  private void assertMatchesOneWorker(float[] weights, int batchesPerRound, double tolerance) {
    float[] alone = trainAlone(batchesPerRound);
    double moved = distance(model(0).copyWeights(), alone);
    assertTrue(moved > 0, "the model has not trained without a replica");
    assertEquals(
        0,
        distance(alone, weights) / moved,
        tolerance,
        "the distance from the weights of one worker, as a share of how far those have moved");
  }

  private void assertHasLearned(float[] weights) {
    assertTrue(
        dotOfChanges(model(0).copyWeights(), trainAlone(1), weights) > 0,
        "the weights have not moved in the direction of one worker's");
  }

  @Test
  void allRanksStartFromTheLeadersWeights() {
    List<TestModel> models = models(0);
    float[] leaders = models.get(0).copyWeights();
    assertFalse(Arrays.equals(leaders, models.get(1).copyWeights()), "newModel ignores its seed");

    run(group(), models, ReplicaOptions.of("none"), worker -> {});

    assertArrayEquals(leaders, commonWeights(models), "the weights after attaching");
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 2})
  void unequalRanksComputeWhatOneWorkerWould(int batchesPerRound) {
    ReplicaOptions options = ReplicaOptions.of("none").batchesPerRound(batchesPerRound);

    assertMatchesOneWorker(trainTogether(group(), options), batchesPerRound, ROUNDING);
  }

  @Test
  void dgcAppliesTheOptimizersMomentumOnce() {
    assumeTrue(specs().stream().anyMatch(spec -> spec.startsWith("dgc")), "specs() has no dgc");
    ReplicaOptions options = ReplicaOptions.of("dgc:density=1,bits=32");

    assertMatchesOneWorker(trainTogether(group(), options), 1, ROUNDING_AND_SCHEDULE);
  }

  @ParameterizedTest
  @MethodSource("specs")
  void allRanksLearnTheSameWeights(String spec) {
    assertHasLearned(trainTogether(group(), ReplicaOptions.of(spec)));
  }

  @ParameterizedTest
  @MethodSource("specs")
  void aResumedRunEndsWithTheSameBits(String spec, @TempDir Path folder) {
    List<TestModel> uninterrupted = models(0);
    List<TestModel> resumed = models(2);

    run(
        group(),
        uninterrupted,
        ReplicaOptions.of(spec),
        worker -> {
          worker.trainEpoch();
          worker.model.halveLearningRate();
          worker.trainEpoch();
          worker.replica.save(folder);
          worker.trainEpoch();
        });
    run(
        group(),
        resumed,
        ReplicaOptions.of(spec),
        worker -> {
          worker.replica.restore(folder);
          assertEquals(2, worker.replica.epoch(), "the restored epoch");
          worker.trainEpoch();
        });

    assertArrayEquals(
        commonWeights(uninterrupted),
        commonWeights(resumed),
        "the weights after a resume, which needs the optimizer's state, settings and counts");
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "local"})
  void aJoinerEndsWithTheGroupsWeights(String spec) {
    List<TestModel> models = models(0);
    ReplicaOptions options = ReplicaOptions.of(spec);
    AtomicLong lastEpoch = new AtomicLong(Long.MAX_VALUE);
    Consumer<Worker> joinerLoop =
        worker -> {
          while (worker.replica.epoch() < lastEpoch.get()) {
            worker.trainEpoch();
          }
        };

    try (InMemoryTestJob job = InMemoryTestJob.ofGroup(1)) {
      Consumer<Worker> memberLoop =
          worker -> {
            worker.trainEpoch();
            worker.model.halveLearningRate();
            worker.trainEpoch();
            Future<?> joiner =
                job.start(1, world -> attachAndRun(world, models.get(1), options, joinerLoop));
            while (worker.world.view().members().size() == 1 && !joiner.isDone()) {
              worker.trainEpoch();
            }
            lastEpoch.set(worker.replica.epoch() + 1);
            worker.trainUntil(lastEpoch.get());
            InMemoryTestJob.await(List.of(joiner));
          };
      // Rank 1 ends at once, and the member starts it again after two epochs.
      InMemoryTestJob.await(
          List.of(
              job.start(0, world -> attachAndRun(world, models.get(0), options, memberLoop)),
              job.start(1, world -> {})));
    }

    commonWeights(models);
  }

  @Test
  void aSynchronousServerComputesWhatOneWorkerWould() {
    float[] weights = trainTogether(InMemoryTestJob.ofServer("sync"), ReplicaOptions.of("none"));

    assertMatchesOneWorker(weights, 1, ROUNDING);
  }

  @Test
  void anAsynchronousServerLeavesTheSameWeightsAfterASync() {
    assertHasLearned(trainTogether(InMemoryTestJob.ofServer("async"), ReplicaOptions.of("none")));
  }
}
