package io.gradwire.internal.exchange;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.GradwireException;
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
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/**
 * The protocol's state machines, driven by hand on one thread over a network that the test owns.
 */
class RoundsTest {
  private final Kernels kernels = new KernelChoice("scalar", 1).open();
  private final UnpooledByteBufAllocator allocator = new UnpooledByteBufAllocator(false);

  private record Packet(int from, int to, ByteBuf bytes) {}

  /** Members that each sum one tensor a number of times. A window is a number of messages. */
  private final class Network {
    final List<Packet> inFlight = new ArrayList<>();
    final List<Rounds> members = new ArrayList<>();
    final float[][] data;
    final int[][] unconsumed;
    final int[] roundsLeft;

    Network(int size, int length, int window, int rounds) {
      data = new float[size][length];
      unconsumed = new int[size][size];
      roundsLeft = new int[size];
      Arrays.fill(roundsLeft, rounds);
      List<String> names = IntStream.range(0, size).mapToObj(i -> "rank " + i).toList();
      for (int i = 0; i < size; i++) {
        Arrays.fill(data[i], i + 1);
        members.add(
            new Rounds(
                1, i, IntStream.range(0, size).boxed().toList(), names, 0, outbox(i, window)));
        begin(i);
        advance(i);
      }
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
      Weights ones = Weights.sum(data.length, 1);
      Exchange sum =
          new DenseExchange(
              i,
              data.length,
              new Shelf(false),
              Tensor.wrap(data[i]),
              kernels,
              (offset, terms, out) -> kernels.sum(terms, ones, out));
      members.get(i).begin(Call.of("sum"), 0, Offer.plain(0), sum);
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
        members.get(packet.to).deliver(packet.from, Message.read(parcel));
      } catch (MalformedException e) {
        throw Rounds.blame("rank " + packet.from, e);
      }
      IntStream.range(0, data.length).forEach(this::advance);
    }

    /** The oldest packet on a random connection. */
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
      while (!network.inFlight.isEmpty()) {
        network.deliver(network.any(random));
        // Consuming a message frees room for its sender, which the transport would wake.
        for (int i = 0; i < size * size; i++) {
          network.advance(i % size);
        }
      }
      float[] expected = new float[length];
      Arrays.fill(expected, size * (size + 1) / 2 * size * size);
      assertThat(network.roundsLeft).as("seed %d", seed).containsOnly(0);
      assertThat(network.data)
          .as("seed %d", seed)
          .matches(all -> Stream.of(all).allMatch(sum -> Arrays.equals(sum, expected)));
    }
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
