package io.gradwire.internal.exchange;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.GradwireException;
import io.gradwire.LocalGroup;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.transport.internal.Parcel;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.UnpooledByteBufAllocator;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Drives the round state machines on one thread, over a network whose delivery order the test controls. */
class RoundsTest {
  private final Kernels kernels = new KernelChoice("scalar", 1).open();
  private final UnpooledByteBufAllocator allocator = new UnpooledByteBufAllocator(false);

  private record Packet(int from, int to, ByteBuf bytes) {}

  /** A byte takes as many nanoseconds as the product of its sender's and its receiver's slowness. */
  private record Quirks(int slowness, boolean measures, boolean contributes) {
    static final Quirks NONE = new Quirks(1, true, true);
  }

  private static float[][] filled(int size, int length) {
    float[][] data = new float[size][length];
    IntStream.range(0, size).forEach(i -> Arrays.fill(data[i], i + 1));
    return data;
  }

  /** A group whose members all-reduce one tensor several times. The window is counted in messages. */
  private final class Network {
    final List<Packet> inFlight = new ArrayList<>();
    final List<Rounds> members = new ArrayList<>();
    final float[][] data;
    final int[][] unconsumed;
    final int[] roundsLeft;

    final List<Quirks> quirks;
    final long[][] termBytes;
    int turnsEnded;
    long nowNs;

    Network(int size, int length, int window, int rounds) {
      this(filled(size, length), Collections.nCopies(size, Quirks.NONE), window, rounds);
    }

    Network(float[][] data, List<Quirks> quirks, int window, int rounds) {
      int size = data.length;
      this.data = data;
      this.quirks = quirks;
      termBytes = new long[rounds][size];
      unconsumed = new int[size][size];
      roundsLeft = new int[size];
      Arrays.fill(roundsLeft, rounds);
      List<String> names = IntStream.range(0, size).mapToObj(i -> "rank " + i).toList();
      for (int i = 0; i < size; i++) {
        members.add(
            new Rounds(
                1,
                i,
                IntStream.range(0, size).boxed().toList(),
                names,
                0,
                outbox(i, window),
                links(i)));
        begin(i);
        advance(i);
      }
    }

    private Links links(int member) {
      return new Links() {
        @Override
        public boolean areMeasured() {
          return quirks.get(member).measures;
        }

        @Override
        public long nowNs() {
          return nowNs;
        }

        @Override
        public void forgetRates() {}
      };
    }

    private Outbox outbox(int from, int window) {
      return new Outbox() {
        @Override
        public ByteBuf allocate(int bytes) {
          return allocator.heapBuffer(bytes);
        }

        @Override
        public boolean isWritable(int to) {
          return unconsumed[from][to] < window;
        }

        @Override
        public void send(int to, ByteBuf message) {
          unconsumed[from][to]++;
          inFlight.add(new Packet(from, to, message));
        }

        @Override
        public void flush() {}
      };
    }

    private void begin(int i) {
      Exchange sum =
          new DenseExchange(
              i,
              data.length,
              new Shelf(false),
              Tensor.wrap(data[i]),
              kernels,
              (offset, terms, out) -> kernels.sum(terms, Weights.sum(terms.size(), 1), out));
      members
          .get(i)
          .begin(
              Call.of("sum"), 0, quirks.get(i).contributes ? Offer.plain(0) : Offer.NOTHING, sum);
    }

    void advance(int i) {
      while (roundsLeft[i] > 0 && members.get(i).advance() != null && --roundsLeft[i] > 0) {
        begin(i);
      }
    }

    void deliver(Packet packet) {
      inFlight.removeIf(other -> other == packet);
      Parcel parcel = new Parcel(packet.bytes, () -> unconsumed[packet.from][packet.to]--);
      try {
        Message message = Message.read(parcel);
        count(packet, message);
        members.get(packet.to).deliver(packet.from, message);
      } catch (MalformedException e) {
        throw Rounds.blame("rank " + packet.from, e);
      }
      IntStream.range(0, data.length).forEach(this::advance);
    }

    private void count(Packet packet, Message message) {
      if (message.body() instanceof Chunk chunk) {
        nowNs +=
            (long) chunk.size() * quirks.get(packet.from).slowness * quirks.get(packet.to).slowness;
        turnsEnded += chunk.phase() == Rota.PHASE ? 1 : 0;
        if (chunk.phase() == 0 && message.round() >= 0 && message.round() < termBytes.length) {
          termBytes[(int) message.round()][packet.to] += chunk.size();
        }
      }
    }

    void deliverAll(Random random) {
      while (!inFlight.isEmpty()) {
        deliver(any(random));
        // Consuming a message frees window space, and the real transport would then wake its
        // sender.
        for (int i = 0; i < data.length * data.length; i++) {
          advance(i % data.length);
        }
      }
    }

    /** Returns the oldest packet on a random connection. */
    Packet any(Random random) {
      Packet some = inFlight.get(random.nextInt(inFlight.size()));
      return inFlight.stream()
          .filter(packet -> packet.from == some.from && packet.to == some.to)
          .findFirst()
          .orElseThrow();
    }

    /** Delivers everything in steps of half a round trip, and counts them. */
    int hops() {
      int hops = 0;
      for (; !inFlight.isEmpty(); hops++) {
        List.copyOf(inFlight).forEach(this::deliver);
      }
      assertThat(roundsLeft).containsOnly(0);
      return hops;
    }

    void discard() {
      members.forEach(Rounds::discard);
      inFlight.forEach(packet -> packet.bytes.release());
    }
  }

  @AfterEach
  void nothingLeaks() {
    kernels.close();
    assertThat(allocator.metric().usedHeapMemory()).isZero();
  }

  @ParameterizedTest
  @CsvSource({"4, 1024, 1", "2, 500000, 1", "4, 500000, 2"})
  void aSmallSumTakesHalfARoundTripAndALargeOneAWhole(int size, int length, int hops) {
    assertThat(new Network(size, length, Integer.MAX_VALUE, 1).hops()).isEqualTo(hops);
  }

  @Test
  void anyOrderOfDeliveryAndAnyWindowGiveTheSum() {
    for (int seed = 0; seed < 150; seed++) {
      Random random = new Random(seed);
      int size = 2 + random.nextInt(4);
      int length = random.nextInt(150_000);
      Network network = new Network(size, length, 1 + random.nextInt(4), 3);
      network.deliverAll(random);
      float[] expected = new float[length];
      Arrays.fill(expected, size * (size + 1) / 2 * size * size);
      assertThat(network.roundsLeft).as("seed %d", seed).containsOnly(0);
      assertThat(network.data)
          .as("seed %d", seed)
          .matches(all -> Stream.of(all).allMatch(sum -> Arrays.equals(sum, expected)));
    }
  }

  @Test
  void surveysAndUnequalSharesChangeNoBitUnderAnyOrderAndWindow() {
    int unequal = 0;
    int withEmptyRanges = 0;
    for (int seed = 0; seed < 16; seed++) {
      Random random = new Random(seed);
      int size = 3 + seed % 4;
      int length = size * 66_000 + random.nextInt(30_000);
      List<Quirks> quirks =
          IntStream.range(0, size)
              .mapToObj(
                  i -> new Quirks(1 + random.nextInt(9), true, i < 2 || random.nextInt(4) > 0))
              .toList();
      float[][] data = new float[size][];
      Arrays.setAll(data, i -> LocalGroup.gaussian(random.nextLong(), length));
      float[] expected = repeatedSum(data, quirks, 5);
      Network network = new Network(data, quirks, 1 + random.nextInt(4), 5);

      network.deliverAll(random);

      assertThat(network.roundsLeft).as("seed %d", seed).containsOnly(0);
      assertThat(network.turnsEnded)
          .as("seed %d", seed)
          .isEqualTo(Math.min(4, size) * size * (size - 1));
      assertThat(data)
          .as("seed %d", seed)
          .matches(all -> Stream.of(all).allMatch(sum -> Arrays.equals(sum, expected)));
      unequal += Arrays.equals(network.termBytes[0], network.termBytes[4]) ? 0 : 1;
      withEmptyRanges += Arrays.stream(network.termBytes[4]).anyMatch(bytes -> bytes == 0) ? 1 : 0;
    }
    assertThat(unequal).isGreaterThan(7);
    assertThat(withEmptyRanges).isGreaterThan(3);
  }

  private static float[] repeatedSum(float[][] data, List<Quirks> quirks, int rounds) {
    float[] result = new float[data[0].length];
    for (int round = 0; round < rounds; round++) {
      float[] sum = new float[result.length];
      for (int member = 0; member < data.length; member++) {
        float[] term = round == 0 ? data[member] : result;
        for (int i = 0; i < sum.length && quirks.get(member).contributes; i++) {
          sum[i] += term[i];
        }
      }
      result = sum;
    }
    return result;
  }

  @Test
  void oneMemberThatWantsEqualSharesKeepsThemForAll() {
    List<Quirks> quirks =
        List.of(Quirks.NONE, new Quirks(9, true, true), new Quirks(9, false, true));
    Network network = new Network(filled(3, 200_000), quirks, 4, 6);

    network.deliverAll(new Random(0));

    assertThat(network.roundsLeft).containsOnly(0);
    assertThat(network.turnsEnded).isZero();
    assertThat(network.termBytes[5]).isEqualTo(network.termBytes[0]);
  }

  @ParameterizedTest
  @CsvSource({"4, 1024, 49", "4, 250000, 49", "2, 500000, 49", "4, 500000, 57"})
  void onlyALargeRoundOfOwnersOpensWithAReading(int size, int length, int openingBytes) {
    Network network = new Network(size, length, 1, 1);
    assertThat(network.inFlight.get(0).bytes.readableBytes()).isEqualTo(openingBytes);
    network.discard();
  }

  @ParameterizedTest
  @CsvSource({"-1, 0, 0", "1, 1, -1", "1, 5, 1"})
  void anImpossibleReadingIsBlamedOnItsSender(int micros, int turns, int rate) {
    Network network = new Network(3, 200_000, 1, 1);
    Packet opening = network.inFlight.get(0);
    new Reading(micros, Collections.nCopies(turns, rate)).write(opening.bytes.writerIndex(49));

    assertThat(catchThrowable(() -> network.deliver(opening)))
        .hasMessageStartingWith("rank 0 opened a round with an invalid bandwidth sample");
    network.discard();
  }

  @Test
  void aRoundNeedsAPeerOnlyWhileItsBytesAreMissing() {
    Network network = new Network(3, 5, 100, 1);
    List.copyOf(network.inFlight).stream()
        .filter(packet -> packet.from == 2 && packet.to == 0)
        .forEach(network::deliver);
    network.deliver(
        network.inFlight.stream()
            .filter(packet -> packet.from == 0 && packet.to == 1)
            .findFirst()
            .orElseThrow());

    assertThat(network.members.get(0).needs(2)).isFalse();
    assertThat(network.members.get(1).needs(2)).isTrue();
    assertThat(network.members.get(0).progressOf(2)).isEqualTo("has reached round 0");
    assertThat(network.members.get(1).progressOf(0))
        .isEqualTo("has reached round 0, and some of its bytes are missing");
    assertThat(network.members.get(1).progressOf(2)).contains("has not made this call");
    network.discard();
  }

  @Test
  void aDamagedHeaderIsBlamedOnItsSenderAndNeverCrashes() {
    int blamed = 0;
    for (int seed = 0; seed < 1000; seed++) {
      Random random = new Random(seed);
      Network network = new Network(3, seed % 10 == 0 ? 70_000 : 9, 100, 1);
      ByteBuf victim =
          network.inFlight.stream()
              .filter(packet -> packet.from == 1)
              .skip(random.nextInt(4))
              .findFirst()
              .orElseThrow()
              .bytes;
      if (random.nextBoolean()) {
        victim.setByte(random.nextInt(24), random.nextInt());
      } else {
        victim.writerIndex(random.nextInt(victim.writerIndex()));
      }
      Throwable thrown =
          catchThrowable(
              () -> {
                while (!network.inFlight.isEmpty()) {
                  network.deliver(network.any(random));
                }
              });
      if (thrown != null) {
        assertThat(thrown)
            .as("seed %d", seed)
            .isInstanceOf(GradwireException.class)
            .hasMessageContaining("rank 1");
        blamed++;
      }
      network.discard();
    }
    assertThat(blamed).isGreaterThan(500);
  }
}
