package io.gradwire.training.internal.data;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.internal.call.TrainedSampleCounter.RoundCounts;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.SortedMap;
import java.util.SplittableRandom;
import java.util.TreeMap;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;

class SampleScheduleTest {
  private static long[] queueOf(SampleSchedule schedule, int rank) {
    LongStream.Builder all = LongStream.builder();
    for (long at = 0; at < schedule.queued(rank); at += schedule.batch(rank, at).length) {
      LongStream.of(schedule.batch(rank, at)).forEach(all);
    }
    return all.build().toArray();
  }

  @Test
  void everySampleIsCountedOnceWhateverTheMembersSharesAndPauses() {
    for (int seed = 0; seed < 200; seed++) {
      SplittableRandom random = new SplittableRandom(seed);
      SamplePlan plan =
          new SamplePlan(
              random.nextInt(1, 300),
              random.nextInt(1, 9),
              seed,
              random.nextInt(1, 4),
              random.nextInt(1, 3));
      SampleSchedule schedule = SampleSchedule.start(plan, seed % 3);
      int[] counted = new int[(int) plan.size()];
      for (int round = 0; schedule.remaining() > 0; round++) {
        assertThat(round).as("the rounds of seed %d", seed).isLessThan(10_000);
        schedule = afterRandomRound(schedule, random, counted);
      }
      assertThat(counted).as("seed %d", seed).containsOnly(1);
    }
  }

  private static SampleSchedule afterRandomRound(
      SampleSchedule before, SplittableRandom random, int[] counted) {
    SortedMap<Integer, Integer> trained = new TreeMap<>();
    Set<Integer> joined = new HashSet<>();
    for (int rank = 0; rank < 5; rank++) {
      int event = random.nextInt(12);
      int full = before.samplesInNextRound(rank);
      if (event == 0) {
        joined.add(rank);
        trained.put(rank, 0);
      } else if (event > 1) {
        trained.put(rank, event == 2 ? random.nextInt(full + 1) : full);
      }
    }
    SampleSchedule after = before.after(new RoundCounts(trained, joined, random.nextInt(8) == 0));
    trained.forEach(
        (rank, count) -> {
          long[] queue = queueOf(before, rank);
          LongStream.of(queue).limit(count).forEach(id -> counted[(int) id]++);
          if (!joined.contains(rank)) {
            long[] rest = Arrays.copyOfRange(queue, count, queue.length);
            // A worker may be training on the rest of its queue while the round runs.
            assertThat(Arrays.copyOf(queueOf(after, rank), rest.length)).isEqualTo(rest);
          }
        });
    return SampleSchedule.decode(WireReader.of(after.encode()))
        .withShares(Map.of(random.nextInt(5), random.nextDouble(0.3, 3)));
  }

  @Test
  void aMembersBatchesGrowWithItsShare() {
    SampleSchedule schedule =
        SampleSchedule.start(new SamplePlan(1000, 10, 1, 1, 1), 0)
            .withMembers(List.of(0, 1))
            .withShares(Map.of(0, 0.5, 1, 2.0))
            .startEpoch(1);

    assertThat(schedule.batch(0, 0)).hasSize(5);
    assertThat(schedule.batch(1, 0)).hasSize(20);
  }

  @Test
  void theLastSamplesOfAnEpochAreDividedEvenly() {
    SampleSchedule schedule =
        SampleSchedule.start(new SamplePlan(10, 8, 1, 1, 2), 0).withMembers(List.of(0, 2, 5));

    assertThat(IntStream.of(0, 2, 5).mapToLong(schedule::queued)).containsExactly(4L, 3L, 3L);
  }

  @Test
  void aPositionBeyondTheDataSetIsRefused() {
    byte[] bytes = SampleSchedule.start(new SamplePlan(100, 8, 1, 1, 1), 0).encode();
    bytes[0] = 99;

    assertThatThrownBy(() -> SampleSchedule.decode(WireReader.of(bytes)))
        .isInstanceOf(MalformedMessageException.class);
  }

  @Test
  void theOrderIsTheOneThatCheckpointsHaveStored() {
    assertThat(LongStream.range(0, 6).map(new SeededPermutation(60_000, 1, 2)::at))
        .containsExactly(38668L, 57508L, 56912L, 13484L, 35730L, 31709L);
  }

  @Test
  void aSampleIsAboutEquallyLikelyAtEachPosition() {
    int[] firsts = new int[10];
    for (int epoch = 0; epoch < 10_000; epoch++) {
      firsts[(int) new SeededPermutation(10, 7, epoch).at(0)]++;
    }

    assertThat(IntStream.of(firsts)).allMatch(count -> count > 880 && count < 1120);
  }
}
