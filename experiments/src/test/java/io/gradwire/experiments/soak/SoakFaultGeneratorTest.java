package io.gradwire.experiments.soak;

import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SoakFaultGeneratorTest {
  private static List<List<SoakFault>> draw(int workers, int count) {
    return Stream.generate(
            new SoakFaultGenerator(1, workers, Duration.ofSeconds(2), 3)::nextEpisode)
        .limit(count)
        .toList();
  }

  @ParameterizedTest
  @ValueSource(ints = {2, 3, 4})
  void everyEpisodeSparesAWorkerAndEveryRankIsTargetedInSome(int workers) {
    List<List<SoakFault>> episodes = draw(workers, 1000);

    assertThat(episodes)
        .allSatisfy(
            faults ->
                assertThat(faults.stream().map(SoakFault::rank).distinct())
                    .hasSizeLessThan(workers));
    assertThat(episodes.stream().map(faults -> faults.get(0).rank()).distinct()).hasSize(workers);
  }

  @Test
  void aSeedFixesTheFaultsAndAShortRunSeesEveryKind() {
    List<List<SoakFault>> episodes = draw(4, SoakFault.Kind.values().length);

    assertThat(episodes).isEqualTo(draw(4, episodes.size()));
    assertThat(episodes.stream().map(faults -> faults.get(0).kind()))
        .containsExactlyInAnyOrder(SoakFault.Kind.values());
  }
}
