package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.TreeMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Every collective under every stateless codec, with seeded sites, types, lengths and values. */
@Tag("slow")
class CollectivePropertiesTest {
  /** The largest error of one encoding with each codec, as a fraction of the largest magnitude. */
  private static final Map<String, Double> CODECS =
      new TreeMap<>(
          Map.of(
              "none",
              0.0,
              "lz4",
              0.0,
              "lz4:exchange=owners",
              0.0,
              "fp16",
              0x1p-11,
              "bf16:exchange=owners",
              0x1p-8,
              "int8:exchange=owners",
              1.0 / 254,
              "int8:rounding=stochastic",
              1.0 / 127,
              "int4:block=64",
              1.0 / 14,
              "int2",
              1.0,
              "sign",
              1.0));

  private static final int[] LENGTHS = {0, 1, 7, 2305, 20_011};

  /** One random test case, which every rank generates identically. */
  private static final class Case {
    final long seed;
    final Communicator world;
    final Collectives calls;
    final double step;
    final DataType type;
    final ReduceOp op;
    final List<Integer> hashes;
    final String spec;

    Case(long seed, String spec, Communicator world, List<Integer> hashes) {
      SplittableRandom random = new SplittableRandom(seed);
      this.seed = seed;
      this.spec = spec;
      this.world = world;
      this.hashes = hashes;
      calls = world.compressed(Compression.parse(spec));
      step = CODECS.get(spec);
      type = DataType.values()[random.nextInt(3)];
      op = ReduceOp.values()[random.nextInt(4)];
    }

    int length(int key) {
      return LENGTHS[new SplittableRandom(seed * 100 + key).nextInt(LENGTHS.length)];
    }

    /** Integers from -16 to 16. Every data type represents them and their sums exactly. */
    float[] values(int from, int to, int length) {
      SplittableRandom random = new SplittableRandom(seed * 1000 + 10L * from + to);
      float[] values = new float[length];
      for (int i = 0; i < length; i++) {
        values[i] = random.nextInt(-16, 17);
      }
      return values;
    }

    Tensor tensor(float[] values) {
      Tensor tensor =
          Tensor.wrap(
              ByteBuffer.allocate(values.length * type.bytes()).order(ByteOrder.LITTLE_ENDIAN),
              type);
      tensor.write(0, values, 0, values.length);
      return tensor;
    }

    Tensor dirty(int length) {
      float[] values = new float[length];
      Arrays.fill(values, Float.NaN);
      return tensor(values);
    }

    List<Tensor> byRank(IntFunction<Tensor> tensor) {
      return IntStream.range(0, world.size()).mapToObj(tensor).toList();
    }

    float[] reduced(int to, int length) {
      float[] result = values(0, to, length);
      for (int from = 1; from < world.size(); from++) {
        float[] term = values(from, to, length);
        for (int i = 0; i < length; i++) {
          result[i] =
              op == ReduceOp.MIN
                  ? Math.min(result[i], term[i])
                  : op == ReduceOp.MAX ? Math.max(result[i], term[i]) : result[i] + term[i];
        }
      }
      for (int i = 0; op == ReduceOp.MEAN && i < length; i++) {
        result[i] /= world.size();
      }
      return result;
    }

    /** A sum is encoded up to three times, and each time its error can grow by its magnitude. */
    void check(String call, Tensor got, float[] expected, boolean reduced, boolean shared) {
      float[] actual = read(got);
      double largest = reduced && op == ReduceOp.SUM ? 16.0 * world.size() : 16;
      double allowed =
          step == 0
              ? 0
              : largest
                  * ((reduced ? 3.5 : 1.001) * step + (type == DataType.FLOAT32 ? 0 : 0x1p-8));
      float[] wanted = read(tensor(expected));
      double worst = 0;
      double product = 0;
      for (int i = 0; i < actual.length; i++) {
        worst = Math.max(worst, Math.abs(actual[i] - wanted[i]));
        product += actual[i] * wanted[i];
      }
      String what =
          String.format(
              Locale.ROOT,
              "%s %s of %d %s under %s, seed %d",
              call,
              op,
              actual.length,
              type,
              spec,
              seed);
      assertThat(worst).as(what).isLessThanOrEqualTo(allowed);
      // The coarsest codecs satisfy no useful bound on single elements, but the result must point
      // in the right direction.
      assertThat(product > 0 || actual.length < 1000).as(what).isTrue();
      if (shared) {
        hashes.add(Arrays.hashCode(actual));
      }
    }

    void reduce() {
      int rank = world.rank();
      Tensor whole = tensor(values(rank, 9, length(9)));
      calls.allReduce(whole, op);
      check("allReduce", whole, reduced(9, length(9)), true, true);

      List<Tensor> inputs = byRank(to -> tensor(values(rank, to, length(to))));
      Tensor output = seed % 2 == 0 ? inputs.get(rank) : dirty(length(rank));
      assertThat(calls.reduceScatter(inputs, output, op).contributors()).hasSize(world.size());
      check("reduceScatter", output, reduced(rank, length(rank)), true, false);
    }

    void move() {
      int rank = world.rank();
      int root = (int) (seed % world.size());
      Tensor copy = rank == root ? tensor(values(root, 8, length(8))) : dirty(length(8));
      calls.broadcast(copy, root);
      check("broadcast", copy, values(root, 8, length(8)), false, true);

      Tensor own = tensor(values(rank, 7, length(rank)));
      List<Tensor> all = byRank(from -> from == rank && seed % 2 == 0 ? own : dirty(length(from)));
      calls.allGather(own, all);
      List<Tensor> got = byRank(from -> dirty(length(10 * from + rank)));
      calls.allToAll(byRank(to -> tensor(values(rank, to, length(10 * rank + to)))), got);
      for (int from = 0; from < world.size(); from++) {
        check("allGather", all.get(from), values(from, 7, length(from)), false, true);
        check(
            "allToAll", got.get(from), values(from, rank, length(10 * from + rank)), false, false);
      }

      if (world.size() > 1) {
        int before = (rank + world.size() - 1) % world.size();
        Tensor passed = dirty(length(before));
        calls.send(tensor(values(rank, 6, length(rank))), (rank + 1) % world.size());
        calls.receive(passed, before);
        check("receive", passed, values(before, 6, length(before)), false, false);
      }
    }
  }

  static float[] read(Tensor tensor) {
    float[] values = new float[(int) tensor.length()];
    tensor.read(0, values, 0, values.length);
    return values;
  }

  /** Parses one character for each rank: its site, or a dot for none. */
  static List<String> sites(String bulkMessages) {
    return Stream.of(bulkMessages.split(""))
        .map(bulkMessage -> bulkMessage.replace(".", ""))
        .toList();
  }

  @ParameterizedTest
  @CsvSource({
    ".,1",
    "..,2",
    "...,2",
    "aab,3",
    "aabb,4",
    "abab,3",
    ".....,5",
    "aab.bc,5",
    "abcabca,7",
    ".......,6"
  })
  void everyCallIsRightAndTheSameOnAllRanks(String bulkMessages, int minMembers) {
    List<List<Integer>> hashes =
        LocalGroup.run(
            sites(bulkMessages),
            Map.of("GRADWIRE_MIN_MEMBERS", "" + minMembers, "GRADWIRE_THREADS", "1"),
            world -> {
              List<Integer> seen = new ArrayList<>();
              long seed = 100L * Math.abs(bulkMessages.hashCode() % 1000);
              for (String spec : CODECS.keySet()) {
                Case drawn = new Case(seed++, spec, world, seen);
                drawn.reduce();
                drawn.move();
              }
              return seen;
            });
    assertThat(hashes).allSatisfy(each -> assertThat(each).isNotEmpty().isEqualTo(hashes.get(0)));
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "lz4", "fp16", "bf16", "int8", "int4", "int2", "sign"})
  void extremeValuesNeitherHideNorSpread(String spec) {
    float[] extremes = {Float.NaN, Float.POSITIVE_INFINITY, Float.MIN_VALUE, -0f, 60_000};
    int apart = 2048;
    List<float[]> results =
        LocalGroup.run(
            sites("aab"),
            Map.of(),
            world -> {
              float[] values = new float[apart * extremes.length];
              for (int i = 0; world.rank() == 1 && i < extremes.length; i++) {
                values[apart * i] = extremes[i];
              }
              world
                  .compressed(Compression.parse(spec))
                  .allReduce(Tensor.wrap(values), ReduceOp.MEAN);
              return values;
            });
    float[] mean = results.get(0);
    assertThat(results).allSatisfy(each -> assertThat(Arrays.equals(each, mean)).isTrue());
    assertThat(Float.isFinite(mean[0]) || Float.isFinite(mean[apart])).isFalse();
    assertThat(IntStream.range(2 * apart, mean.length)).allMatch(i -> Float.isFinite(mean[i]));
    assertThat(mean[4 * apart]).isPositive();
  }

  @Test
  void ranksThatDisagreeOnALengthOrACompressionAllFail() {
    Map<String, LocalGroup.Work<Round>> mistakes =
        Map.of(
            "as the part of rank 0",
            world -> {
              List<Tensor> parts = Tensor.wrap(new float[world.rank() == 2 ? 10 : 9]).split(3);
              return world.allGather(parts.get(world.rank()), parts);
            },
            "the compression int8",
            world ->
                world
                    .compressed(Compression.parse(world.rank() == 2 ? "int8" : "none"))
                    .allReduce(Tensor.wrap(new float[9]), ReduceOp.SUM),
            "rank 2 has 4 elements for rank 0, but that expects 3",
            world -> {
              world.allToAll(
                  Tensor.wrap(new float[world.rank() == 2 ? 10 : 9]).split(3),
                  Tensor.wrap(new float[9]).split(3));
              return world.allReduce(Tensor.wrap(new float[1]), ReduceOp.SUM);
            });
    mistakes.forEach(
        (words, work) ->
            LocalGroup.run(
                3,
                world ->
                    assertThatThrownBy(() -> work.run(world))
                        .isInstanceOf(GradwireException.class)
                        .hasMessageContaining(words)));
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void aJoinerWithWrongLengthsInAllToAllFailsAlone(boolean inInputs) throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2)) {
      CountDownLatch running = new CountDownLatch(1);
      AtomicBoolean refused = new AtomicBoolean();
      LocalGroup.Work<List<Integer>> veteran =
          world -> {
            float[] got = new float[3];
            Round round;
            do {
              world.joinPoint();
              float stop = refused.get() ? 1 : 0;
              round =
                  world.allToAll(
                      Tensor.wrap(new float[] {stop, stop, stop}).split(3),
                      Tensor.wrap(got).split(3));
              running.countDown();
            } while (got[0] == 0);
            return round.contributors();
          };
      List<Future<List<Integer>>> veterans =
          List.of(group.start(0, veteran), group.start(1, veteran));
      group.start(2, world -> world.leave(Duration.ofMinutes(1))).get();
      running.await();
      Future<Round> joiner =
          group.start(
              2,
              world -> {
                world.joinPoint();
                return world.allToAll(
                    Tensor.wrap(new float[inInputs ? 4 : 3]).split(3),
                    Tensor.wrap(new float[inInputs ? 3 : 4]).split(3));
              });
      assertThatThrownBy(joiner::get).hasCauseInstanceOf(MismatchException.class);
      refused.set(true);
      for (Future<List<Integer>> each : veterans) {
        assertThat(each.get()).containsExactly(0, 1);
      }
    }
  }

  @Test
  void badArgumentsAreRefusedAndLeaveTheGroupIntact() {
    LocalGroup.run(
        2,
        world -> {
          Tensor four = Tensor.wrap(new float[4]);
          Tensor half =
              Tensor.wrap(ByteBuffer.allocate(4).order(ByteOrder.LITTLE_ENDIAN), DataType.FLOAT16);
          Map<String, Runnable> calls =
              Map.of(
                  "3 outputs for 2 ranks", () -> world.allGather(four, four.split(3)),
                  "its entry in the inputs has 2",
                      () -> world.reduceScatterAsync(four.split(2), four, ReduceOp.SUM),
                  "use one type", () -> world.allToAll(four.split(2), List.of(half, half)),
                  "name another one", () -> world.send(four, world.rank()),
                  "needs a reducer", () -> world.compressed(Compression.parse("topk")));
          calls.forEach(
              (words, call) ->
                  assertThatIllegalArgumentException()
                      .isThrownBy(call::run)
                      .withMessageContaining(words));
          return world.allReduce(four, ReduceOp.SUM);
        });
  }
}
