package io.gradwire.workloads.internal.soak;

import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class EpisodesTest {
  private static List<List<Fault>> draw(int workers, int count) {
    return Stream.generate(new Episodes(1, workers, Duration.ofSeconds(2))::next)
        .limit(count)
        .toList();
  }

  @ParameterizedTest
  @ValueSource(ints = {2, 3, 4})
  void everyEpisodeSparesAWorkerAndEveryRankIsStruckInSome(int workers) {
    List<List<Fault>> episodes = draw(workers, 1000);

    assertThat(episodes)
        .allSatisfy(
            faults ->
                assertThat(faults.stream().map(Fault::rank).distinct()).hasSizeLessThan(workers));
    assertThat(episodes.stream().map(faults -> faults.get(0).rank()).distinct()).hasSize(workers);
  }

  @Test
  void aSeedFixesTheFaultsAndAShortRunSeesEveryKind() {
    List<List<Fault>> episodes = draw(4, Fault.Kind.values().length);

    assertThat(episodes).isEqualTo(draw(4, episodes.size()));
    assertThat(episodes.stream().map(faults -> faults.get(0).kind()))
        .containsExactlyInAnyOrder(Fault.Kind.values());
  }
}
