package io.gradwire.internal.exchange;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.GradwireException;
import io.gradwire.LocalGroup;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.internal.wire.LinkProbeHooks;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.StreamId;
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

/**
 * Drives the round state machines on one thread, over a network whose delivery order the test
 * controls.
 */
class RoundRunnerTest {
  private final Kernels kernels = new KernelChoice("scalar", 1).open();
  private final UnpooledByteBufAllocator allocator = new UnpooledByteBufAllocator(false);

  private record Packet(int from, int to, ByteBuf bytes) {}

  /**
   * A byte takes as many nanoseconds as the product of its sender's and its receiver's slowness.
   */
  private record MemberProfile(int slowness, boolean measures, boolean contributes) {
    static final MemberProfile NONE = new MemberProfile(1, true, true);
  }

  private static float[][] filled(int size, int length) {
    float[][] data = new float[size][length];
    IntStream.range(0, size).forEach(i -> Arrays.fill(data[i], i + 1));
    return data;
  }

  /**
   * A group whose members all-reduce one tensor several times. The window is counted in messages.
   */
  private final class ManualNetwork {
    final List<Packet> inFlight = new ArrayList<>();
    final List<RoundRunner> members = new ArrayList<>();
    final float[][] data;
    final int[][] unconsumed;
    final int[] roundsLeft;

    final List<MemberProfile> profiles;
    final long[][] addendBytes;
    int turnsEnded;
    long nowNs;

    ManualNetwork(int size, int length, int window, int rounds) {
      this(filled(size, length), Collections.nCopies(size, MemberProfile.NONE), window, rounds);
    }

    ManualNetwork(float[][] data, List<MemberProfile> profiles, int window, int rounds) {
      int size = data.length;
      this.data = data;
      this.profiles = profiles;
      addendBytes = new long[rounds][size];
      unconsumed = new int[size][size];
      roundsLeft = new int[size];
      Arrays.fill(roundsLeft, rounds);
      List<String> names = IntStream.range(0, size).mapToObj(i -> "rank " + i).toList();
      for (int i = 0; i < size; i++) {
        members.add(
            new RoundRunner(
                1,
                i,
                IntStream.range(0, size).boxed().toList(),
                names,
                0,
                messageSink(i, window),
                linkProbeHooks(i)));
        begin(i);
        advance(i);
      }
    }

    private LinkProbeHooks linkProbeHooks(int member) {
      return new LinkProbeHooks() {
        @Override
        public boolean measuresLinks() {
          return profiles.get(member).measures;
        }

        @Override
        public long nowNs() {
          return nowNs;
        }
      };
    }

    private MemberMessageSender messageSink(int from, int window) {
      return new MemberMessageSender() {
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
      RoundExchange sum =
          new DenseExchange(
              i,
              data.length,
              new RoundBufferPool(false),
              Tensor.wrap(data[i]),
              kernels,
              (offset, addends, out) ->
                  kernels.sum(addends, SumCoefficients.sum(addends.size(), 1), out));
      members
          .get(i)
          .begin(
              CallSignature.of("sum"),
              0,
              profiles.get(i).contributes
                  ? RoundContributionMetadata.unweighted(0)
                  : RoundContributionMetadata.NOTHING,
              sum);
    }

    void advance(int i) {
      while (roundsLeft[i] > 0 && members.get(i).advance() != null && --roundsLeft[i] > 0) {
        begin(i);
      }
    }

    void deliver(Packet packet) {
      inFlight.removeIf(other -> other == packet);
      InboundMessage inbound =
          new InboundMessage(
              StreamId.MAIN, packet.bytes, () -> unconsumed[packet.from][packet.to]--);
      try {
        RoundMessage message = RoundMessage.read(inbound);
        count(packet, message);
        members.get(packet.to).deliver(packet.from, message);
      } catch (MalformedMessageException e) {
        throw RoundRunner.protocolError("rank " + packet.from, e);
      }
      IntStream.range(0, data.length).forEach(this::advance);
    }

    private void count(Packet packet, RoundMessage message) {
      if (message.body() instanceof DataMessage dataMessage) {
        nowNs +=
            (long) dataMessage.size()
                * profiles.get(packet.from).slowness
                * profiles.get(packet.to).slowness;
        turnsEnded += dataMessage.phase() == BandwidthProbeBarrier.PHASE ? 1 : 0;
        if (dataMessage.phase() == 0
            && message.round() >= 0
            && message.round() < addendBytes.length) {
          addendBytes[(int) message.round()][packet.to] += dataMessage.size();
        }
      }
    }

    void deliverAll(Random random) {
      while (!inFlight.isEmpty()) {
        deliver(pickPacket(random));
        // Consuming a message frees window space, and the real transport would then wake its
        // sender.
        for (int i = 0; i < data.length * data.length; i++) {
          advance(i % data.length);
        }
      }
    }

    /** Returns the oldest packet on a random connection. */
    Packet pickPacket(Random random) {
      Packet some = inFlight.get(random.nextInt(inFlight.size()));
      return inFlight.stream()
          .filter(packet -> packet.from == some.from && packet.to == some.to)
          .findFirst()
          .orElseThrow();
    }

    /** Delivers everything in steps of half a round trip, and counts them. */
    int deliverAndCountHops() {
      int hops = 0;
      for (; !inFlight.isEmpty(); hops++) {
        List.copyOf(inFlight).forEach(this::deliver);
      }
      assertThat(roundsLeft).containsOnly(0);
      return hops;
    }

    void discard() {
      members.forEach(RoundRunner::discard);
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
  void aSmallSumTakesHalfARoundTripAndALargeOneAFullRoundTrip(int size, int length, int hops) {
    assertThat(new ManualNetwork(size, length, Integer.MAX_VALUE, 1).deliverAndCountHops())
        .isEqualTo(hops);
  }

  @Test
  void anyOrderOfDeliveryAndAnyWindowGiveTheSum() {
    for (int seed = 0; seed < 150; seed++) {
      Random random = new Random(seed);
      int size = 2 + random.nextInt(4);
      int length = random.nextInt(150_000);
      ManualNetwork network = new ManualNetwork(size, length, 1 + random.nextInt(4), 3);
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
  void probesAndUnequalSharesChangeNoBitUnderAnyOrderAndWindow() {
    int unequal = 0;
    int withEmptyRanges = 0;
    for (int seed = 0; seed < 16; seed++) {
      Random random = new Random(seed);
      int size = 3 + seed % 4;
      int length = size * 66_000 + random.nextInt(30_000);
      List<MemberProfile> profiles =
          IntStream.range(0, size)
              .mapToObj(
                  i ->
                      new MemberProfile(
                          1 + random.nextInt(9), true, i < 2 || random.nextInt(4) > 0))
              .toList();
      float[][] data = new float[size][];
      Arrays.setAll(data, i -> LocalGroup.gaussian(random.nextLong(), length));
      float[] expected = repeatedSum(data, profiles, 5);
      ManualNetwork network = new ManualNetwork(data, profiles, 1 + random.nextInt(4), 5);

      network.deliverAll(random);

      assertThat(network.roundsLeft).as("seed %d", seed).containsOnly(0);
      assertThat(network.turnsEnded)
          .as("seed %d", seed)
          .isEqualTo(Math.min(4, size) * size * (size - 1));
      assertThat(data)
          .as("seed %d", seed)
          .matches(all -> Stream.of(all).allMatch(sum -> Arrays.equals(sum, expected)));
      unequal += Arrays.equals(network.addendBytes[0], network.addendBytes[4]) ? 0 : 1;
      withEmptyRanges +=
          Arrays.stream(network.addendBytes[4]).anyMatch(bytes -> bytes == 0) ? 1 : 0;
    }
    assertThat(unequal).isGreaterThan(7);
    assertThat(withEmptyRanges).isGreaterThan(3);
  }

  private static float[] repeatedSum(float[][] data, List<MemberProfile> profiles, int rounds) {
    float[] result = new float[data[0].length];
    for (int round = 0; round < rounds; round++) {
      float[] sum = new float[result.length];
      for (int member = 0; member < data.length; member++) {
        float[] addend = round == 0 ? data[member] : result;
        for (int i = 0; i < sum.length && profiles.get(member).contributes; i++) {
          sum[i] += addend[i];
        }
      }
      result = sum;
    }
    return result;
  }

  @Test
  void oneMemberThatWantsEqualSharesKeepsThemForAll() {
    List<MemberProfile> profiles =
        List.of(
            MemberProfile.NONE,
            new MemberProfile(9, true, true),
            new MemberProfile(9, false, true));
    ManualNetwork network = new ManualNetwork(filled(3, 200_000), profiles, 4, 6);

    network.deliverAll(new Random(0));

    assertThat(network.roundsLeft).containsOnly(0);
    assertThat(network.turnsEnded).isZero();
    assertThat(network.addendBytes[5]).isEqualTo(network.addendBytes[0]);
  }

  @ParameterizedTest
  @CsvSource({"4, 1024, 53", "4, 250000, 53", "2, 500000, 53", "4, 500000, 61"})
  void onlyALargeOwnersRoundOpensWithABandwidthSample(int size, int length, int openMessageBytes) {
    ManualNetwork network = new ManualNetwork(size, length, 1, 1);
    assertThat(network.inFlight.get(0).bytes.readableBytes()).isEqualTo(openMessageBytes);
    network.discard();
  }

  @ParameterizedTest
  @CsvSource({"-1, 0, 0", "1, 1, -1", "1, 5, 1"})
  void anInvalidBandwidthSampleIsBlamedOnItsSender(int micros, int turns, int rate) {
    ManualNetwork network = new ManualNetwork(3, 200_000, 1, 1);
    Packet opening = network.inFlight.get(0);
    new BandwidthSample(micros, Collections.nCopies(turns, rate))
        .write(opening.bytes.writerIndex(53));

    assertThat(catchThrowable(() -> network.deliver(opening)))
        .hasMessageStartingWith("rank 0 opened a round with an invalid bandwidth sample");
    network.discard();
  }

  @Test
  void aRoundNeedsAPeerOnlyWhileItsBytesAreMissing() {
    ManualNetwork network = new ManualNetwork(3, 5, 100, 1);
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
    assertThat(network.members.get(0).describeProgress(2)).isEqualTo("has reached round 0");
    assertThat(network.members.get(1).describeProgress(0))
        .isEqualTo("has reached round 0, and some of its bytes are missing");
    assertThat(network.members.get(1).describeProgress(2)).contains("has not made this call");
    network.discard();
  }

  @Test
  void aDamagedHeaderIsBlamedOnItsSenderAndNeverCrashes() {
    int blamed = 0;
    for (int seed = 0; seed < 1000; seed++) {
      Random random = new Random(seed);
      ManualNetwork network = new ManualNetwork(3, seed % 10 == 0 ? 70_000 : 9, 100, 1);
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
                  network.deliver(network.pickPacket(random));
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
