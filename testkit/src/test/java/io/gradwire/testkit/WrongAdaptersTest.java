package io.gradwire.testkit;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Tensor;
import io.gradwire.training.adapter.Hyperparameter;
import io.gradwire.training.adapter.SgdMomentum;
import java.nio.file.Path;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Each test passes a check of the contract with a right adapter, and fails it with one mistake. */
class WrongAdaptersTest {
  private enum Mistake {
    NONE,
    COPIES_THE_WEIGHTS,
    IGNORES_THE_BATCH_SIZE,
    NEVER_ENDS_AN_EPOCH,
    KEEPS_THE_MOMENTUM,
    HIDES_THE_STATE,
    HIDES_THE_RATE,
    IGNORES_THE_COUNTS
  }

  /** Trains by SGD with momentum, at a falling rate. */
  private static final class MomentumModel extends PlainSgdModel {
    private final Mistake mistake;
    private final float[] velocity = new float[LENGTH];
    private float momentum = 0.9f;
    private double rate = 0.01;
    private long steps;

    MomentumModel(int seed, Mistake mistake) {
      super(seed);
      this.mistake = mistake;
    }

    @Override
    public void runOptimizer(Round round) {
      float currentRate = (float) (rate / (1 + 0.01 * steps++));
      for (int i = 0; i < LENGTH; i++) {
        velocity[i] = momentum * velocity[i] + gradient[i];
        weights[i] -= currentRate * velocity[i];
      }
    }

    @Override
    public void halveLearningRate() {
      rate /= 2;
    }

    @Override
    public Tensor weights() {
      return Tensor.wrap(mistake == Mistake.COPIES_THE_WEIGHTS ? weights.clone() : weights);
    }

    @Override
    void reportBatch(int examples) {
      replica.onBatch(mistake == Mistake.IGNORES_THE_BATCH_SIZE ? 1 : examples);
    }

    @Override
    void reportEpoch() {
      if (mistake == Mistake.NEVER_ENDS_AN_EPOCH) {
        replica.sync();
      } else {
        replica.endEpoch();
      }
    }

    @Override
    public SgdMomentum handOverMomentum(Compression compression) {
      momentum = mistake == Mistake.KEEPS_THE_MOMENTUM ? momentum : 0;
      return SgdMomentum.of(0.9, false);
    }

    @Override
    public Tensor optimizerState() {
      return mistake == Mistake.HIDES_THE_STATE ? super.optimizerState() : Tensor.wrap(velocity);
    }

    @Override
    public Map<String, Hyperparameter> hyperparameters() {
      return mistake == Mistake.HIDES_THE_RATE
          ? Map.of()
          : Map.of("the rate", Hyperparameter.ofDouble(() -> rate, next -> rate = next));
    }

    @Override
    public void setCounts(long nextSteps, long epochs) {
      steps = mistake == Mistake.IGNORES_THE_COUNTS ? steps : nextSteps;
    }
  }

  private static AdapterContract contractFor(Mistake mistake) {
    return new AdapterContract() {
      @Override
      protected TestModel newModel(int seed) {
        return new MomentumModel(seed, mistake);
      }
    };
  }

  private static void assertCaught(Mistake mistake, Consumer<AdapterContract> check, String words) {
    check.accept(contractFor(Mistake.NONE));
    assertThatThrownBy(() -> check.accept(contractFor(mistake)))
        .isInstanceOf(AssertionError.class)
        .hasMessageContaining(words);
  }

  @Test
  void weightsThatAreACopyFailTheStart() {
    assertCaught(
        Mistake.COPIES_THE_WEIGHTS, AdapterContract::allRanksStartFromTheLeadersWeights, "weights");
  }

  @ParameterizedTest
  @CsvSource({"IGNORES_THE_BATCH_SIZE, weights of one worker", "NEVER_ENDS_AN_EPOCH, endEpoch"})
  void aWrongLoopFailsTheComparisonWithOneWorker(Mistake mistake, String words) {
    assertCaught(mistake, contract -> contract.unequalRanksComputeWhatOneWorkerWould(1), words);
  }

  @Test
  void momentumThatIsAppliedTwiceFailsUnderDgc() {
    assertCaught(
        Mistake.KEEPS_THE_MOMENTUM,
        AdapterContract::dgcAppliesTheOptimizersMomentumOnce,
        "weights of one worker");
  }

  @ParameterizedTest
  @CsvSource({"HIDES_THE_STATE", "HIDES_THE_RATE", "IGNORES_THE_COUNTS"})
  void whatACheckpointMissesFailsAResume(Mistake mistake, @TempDir Path folder) {
    AtomicInteger runs = new AtomicInteger();
    assertCaught(
        mistake,
        contract ->
            contract.aResumedRunEndsWithTheSameBits(
                "none", folder.resolve("run" + runs.incrementAndGet())),
        "after a resume");
  }

  @ParameterizedTest
  @CsvSource({"HIDES_THE_RATE", "IGNORES_THE_COUNTS"})
  void whatAJoinerMissesFailsTheJoin(Mistake mistake) {
    assertCaught(mistake, contract -> contract.aJoinerEndsWithTheGroupsWeights("none"), "weights");
  }
}
