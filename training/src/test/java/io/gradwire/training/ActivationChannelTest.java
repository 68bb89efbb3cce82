package io.gradwire.training;

import static io.gradwire.training.ChannelFixture.LENGTH;
import static io.gradwire.training.ChannelFixture.SHAPE;
import static io.gradwire.training.ChannelFixture.error;
import static io.gradwire.training.ChannelFixture.visit;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.GroupLostException;
import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Test;

@SuppressWarnings("FutureReturnValueIgnored")
class ActivationChannelTest {
  private static final String HARD = "aqsgd:forward=2,backward=4";

  @Test
  void specsAreSpeltOutAndRefusedWhereTheyDoNotFit() {
    Compression aqsgd = Compression.parse("aqsgd");
    assertThat(aqsgd).hasToString("aqsgd:forward=4,backward=8,block=128,buffer=fp32");
    assertThat(Compression.parse("direct:forward=3").with("block", "64"))
        .hasToString("direct:forward=3,backward=8,block=64");
    for (String bad :
        List.of(
            "aqsgd:forward=1",
            "aqsgd:backward=9",
            "aqsgd:forward=2.5",
            "aqsgd:block=12",
            "aqsgd:block=512",
            "aqsgd:buffer=int8",
            "direct:buffer=fp16")) {
      assertThatThrownBy(() -> Compression.parse(bad)).hasMessageContaining(bad);
    }
    for (String gradients : List.of("int8", "none; a*=int8")) {
      assertThatThrownBy(() -> ActivationOptions.of(gradients))
          .hasMessageContaining("use aqsgd, direct or none");
    }
    assertThatThrownBy(() -> ActivationOptions.of("aqsgd").memoryBytes(-1))
        .hasMessageContaining("memoryBytes is -1");
    ChannelFixture.run(
        fixture -> {
          for (ThrowingCallable use :
              List.<ThrowingCallable>of(
                  () -> aqsgd.compressor(Layout.flat(8)),
                  () -> Compression.parse("int8; a*=direct"),
                  () -> Compression.parse("aqsgd; a*=none"),
                  () -> fixture.earlier().compressed(aqsgd),
                  () -> fixture.earlier().reducer("model", Layout.flat(8), aqsgd))) {
            assertThatThrownBy(use)
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("needs an ActivationChannel");
          }
        });
  }

  @Test
  void noneIsExactInEveryTypeAndSize() {
    ChannelFixture.run(
        fixture -> {
          try (ChannelFixture.Pair pair = fixture.open("none")) {
            for (DataType type : DataType.values()) {
              for (int length : new int[] {0, 1, 33, 20_000}) {
                Tensor sent = tensor(3 * length, type);
                sent.write(0, LocalGroup.gaussian(length, 3 * length), 0, 3 * length);
                pair.up().send(new long[] {7, Long.MIN_VALUE, 7}, new long[] {1, length}, sent);
                ActivationChannel.Batch batch = pair.down().next();
                assertThat(batch.samples()).containsExactly(7, Long.MIN_VALUE, 7);
                assertThat(batch.shape()).containsExactly(1, length);
                assertThat(batch.dataType()).isEqualTo(type);
                Tensor there = tensor(3 * length, type);
                Tensor back = tensor(3 * length, type);
                pair.down().receive(there);
                pair.down().send(there);
                pair.up().receive(back);
                assertThat(
                        error(
                            ShardedParametersTest.values(back), ShardedParametersTest.values(sent)))
                    .isZero();
              }
            }
            assertThat(pair.sendActivations(new float[0])).isEmpty();
          }
        });
  }

  private static Tensor tensor(int length, DataType type) {
    return Tensor.wrap(
        ByteBuffer.allocate(length * type.bytes()).order(ByteOrder.LITTLE_ENDIAN), type);
  }

  @Test
  void eachBitHalvesTheErrorAndDeltasHaveFarLessErrorThanValues() {
    ChannelFixture.run(
        fixture -> {
          for (int bits = 2; bits <= 8; bits++) {
            float bound = 1.02f / ((1 << bits) - 1);
            String options = String.format(Locale.ROOT, ":forward=%d,backward=%d", bits, bits);
            try (ChannelFixture.Pair pair = fixture.open("direct" + options)) {
              float[] odd = ChannelFixture.samples(0, 0, 131, 1, 2, 3);
              assertThat(
                      error(pair.sendActivations(new long[] {1, 2, 3}, new long[] {131}, odd), odd))
                  .isBetween(bound / 2, bound);
              assertThat(error(pair.sendGradient(odd), odd)).isBetween(bound / 2, bound);
            }
            try (ChannelFixture.Pair pair = fixture.open("aqsgd" + options)) {
              assertThat(pair.sendActivations(visit(0, 1, 2), 1, 2)).isEqualTo(visit(0, 1, 2));
              // At 2 bits the largest change loses 3/8, where half a step would be 1/3.
              assertThat(error(pair.sendActivations(visit(1, 2, 1), 2, 1), visit(1, 2, 1)))
                  .isBetween(bound / 200, bound / 50 * (bits == 2 ? 9f / 8 : 1));
            }
          }
        });
  }

  @Test
  void atTwoBitsASampleFarSmallerThanItsBufferIsSentWhole() {
    ChannelFixture.run(
        fixture -> {
          try (ChannelFixture.Pair pair = fixture.open("aqsgd:forward=2")) {
            float[] sample = visit(0, 1);
            pair.sendActivations(sample.clone(), 1);
            for (int i = 0; i < sample.length; i++) {
              sample[i] /= 5;
            }
            assertThat(pair.sendActivations(sample.clone(), 1)).isEqualTo(sample);
          }
        });
  }

  @Test
  void fromTheSecondEpochTheSocketsCarryNineTimesFewerBytes() {
    ChannelFixture.run(
        fixture ->
            assertThat(secondEpoch(fixture, "none")).isGreaterThan(9 * secondEpoch(fixture, HARD)));
  }

  private static long secondEpoch(ChannelFixture fixture, String spec) {
    long before = 0;
    try (ChannelFixture.Pair pair = fixture.open(spec)) {
      for (int step = 0; step < 8; step++) {
        before = step == 4 ? fixture.earlier().bytesSent() + fixture.later().bytesSent() : before;
        long[] ids = {step % 4, 4 + step % 4};
        pair.sendGradient(
            pair.sendActivations(
                ids, new long[] {64, 128}, ChannelFixture.samples(0, step, 8192, ids)));
      }
      assertThat(pair.up().bytesSent()).isBetween(8L * 32_768, 17L * 32_768);
      return fixture.earlier().bytesSent() + fixture.later().bytesSent() - before;
    }
  }

  @Test
  void anOutlierArrivesExactlyAndHarmsNeitherItsNeighbourNorItsNextEpoch() {
    ChannelFixture.run(
        fixture -> {
          for (String spec : List.of(HARD, HARD + ",buffer=fp16")) {
            try (ChannelFixture.Pair pair = fixture.open(spec)) {
              pair.sendGradient(pair.sendActivations(visit(0, 1, 2), 1, 2));
              for (float wild :
                  new float[] {
                    Float.NaN, Float.NEGATIVE_INFINITY, Float.MAX_VALUE, 1e30f, 1e9f, 7e4f
                  }) {
                float[] sent = visit(1, 1, 2);
                sent[5] = wild;
                float[] arrived = pair.sendActivations(sent, 1, 2);
                assertThat(error(Arrays.copyOf(arrived, LENGTH), sent)).isZero();
                assertThat(error(arrived, sent)).isLessThan(0.02f);
                float[] gradient = pair.sendGradient(sent);
                assertThat(Math.abs(wild) < 1e20f || error(gradient, sent) < 0.1f).isTrue();
                assertThat(
                        error(
                            pair.sendGradient(pair.sendActivations(visit(2, 1, 2), 1, 2)),
                            visit(2, 1, 2)))
                    .isLessThan(0.1f);
              }
            }
          }
        });
  }

  @Test
  void endsThatDisagreeFailAtOnceAndMayTryAgain() {
    ChannelFixture.run(
        fixture -> {
          Future<?> later = fixture.openLater(ActivationOptions.of("direct"));
          assertThatThrownBy(
                  () -> ActivationChannel.toNext(fixture.earlier(), 1, ActivationOptions.of(HARD)))
              .isInstanceOf(MismatchException.class)
              .hasMessageContainingAll("direct:forward=4", "aqsgd:forward=2");
          assertThatThrownBy(later::get)
              .hasCauseInstanceOf(MismatchException.class)
              .hasMessageContainingAll("direct:forward=4", "aqsgd:forward=2");
          ActivationOptions none = ActivationOptions.of("none");
          Future<?> again = fixture.openLater(none);
          assertThatThrownBy(() -> ActivationChannel.fromPrevious(fixture.earlier(), 1, none))
              .hasMessageContaining("both ends were opened with fromPrevious");
          assertThatThrownBy(again::get).hasCauseInstanceOf(MismatchException.class);
          assertThatThrownBy(() -> ActivationChannel.toNext(fixture.earlier(), 0, none))
              .hasMessageContaining("name another");
          try (ChannelFixture.Pair pair = fixture.open("none")) {
            assertThatThrownBy(() -> ActivationChannel.toNext(fixture.earlier(), 1, none))
                .hasMessageContaining("open already");
            assertThat(pair.sendActivations(visit(0, 1), 1)).isEqualTo(visit(0, 1));
          }
        });
  }

  @Test
  void aRefusedCallChangesNothing() {
    ChannelFixture.run(
        fixture -> {
          Tensor wrong = Tensor.wrap(new float[LENGTH + 1]);
          Tensor right = Tensor.wrap(visit(0, 1));
          ChannelFixture.Pair pair = fixture.open(HARD);
          assertThatThrownBy(() -> pair.up().send(new long[] {1}, SHAPE, wrong))
              .hasMessageContaining("257 elements");
          assertThatThrownBy(() -> pair.up().send(new long[] {1}, new long[] {-4, -64}, right))
              .hasMessageContaining("[-4, -64]");
          assertThatThrownBy(() -> pair.up().receive(right))
              .hasMessageContaining("no batch is awaiting a gradient");
          pair.up().send(new long[] {1}, SHAPE, right).cancel(true);
          assertThatThrownBy(() -> pair.down().send(right))
              .isInstanceOf(IllegalStateException.class);
          assertThatThrownBy(() -> pair.down().receive(wrong))
              .isInstanceOf(IllegalArgumentException.class);
          float[] arrived = new float[LENGTH];
          pair.down().receive(Tensor.wrap(arrived));
          assertThat(arrived).isEqualTo(visit(0, 1));
          assertThatThrownBy(() -> pair.down().send(wrong))
              .isInstanceOf(IllegalArgumentException.class);
          assertThatThrownBy(() -> pair.up().receive(wrong))
              .isInstanceOf(IllegalArgumentException.class);
          assertThat(error(pair.sendGradient(arrived), arrived)).isLessThan(0.1f);
          pair.close();
          pair.close();
          assertThatThrownBy(pair.down()::next).hasMessageContaining("closed");
        });
  }

  @Test
  void closingEndsThePeersWaitAndLeavesTheRanksFreeToSendTensors() {
    ChannelFixture.run(
        fixture -> {
          try (ChannelFixture.Pair pair = fixture.open(HARD)) {
            pair.up().send(new long[] {1}, SHAPE, Tensor.wrap(visit(0, 1)));
            pair.up().close();
            pair.down().receive(Tensor.wrap(new float[LENGTH]));
            assertThatThrownBy(pair.down()::next)
                .isInstanceOf(GroupLostException.class)
                .hasMessageContaining("has closed its end");
          }
          float[] arrived = new float[LENGTH];
          fixture.later().send(Tensor.wrap(visit(0, 5)), 0);
          fixture.earlier().receive(Tensor.wrap(arrived), 1);
          assertThat(arrived).isEqualTo(visit(0, 5));
          try (ChannelFixture.Pair pair = fixture.open(HARD)) {
            pair.up().send(new long[] {1}, SHAPE, Tensor.wrap(visit(1, 1)));
          }
          try (ChannelFixture.Pair pair = fixture.open(HARD)) {
            assertThat(pair.sendActivations(visit(2, 1), 1))
                .as("not the batch that was left")
                .isEqualTo(visit(2, 1));
          }
        });
  }

  @Test
  void closingAfterThePeerHasGoneLeavesTheGroupIntact() {
    CompletableFuture<Void> gone = new CompletableFuture<>();
    ActivationOptions none = ActivationOptions.of("none");
    LocalGroup.run(
        3,
        world -> {
          float[] value = {world.rank()};
          if (world.rank() == 2) {
            try (world) {
              ActivationChannel.fromPrevious(world, 1, none).close();
            } finally {
              gone.complete(null);
            }
          } else if (world.rank() == 1) {
            ActivationChannel end = ActivationChannel.toNext(world, 2, none);
            gone.join();
            end.close();
            world.send(Tensor.wrap(value), 0);
          } else {
            world.receive(Tensor.wrap(value), 1);
            assertThat(value).containsExactly(1);
          }
          return value;
        });
  }

  @Test
  void bothDirectionsMayQueueMoreThanTheReceiveWindowAtOnce() {
    ChannelFixture.run(
        fixture -> {
          int length = 1 << 20;
          float[] values = new float[length];
          Tensor tensor = Tensor.wrap(values);
          try (ChannelFixture.Pair pair = fixture.open("none")) {
            for (int i = 0; i < 16; i++) {
              values[length - 1] = i;
              pair.up().send(new long[] {i}, new long[] {length}, tensor);
            }
            for (int i = 0; i < 8; i++) {
              pair.down().receive(tensor);
              pair.down().send(tensor);
            }
            for (int i = 0; i < 16; i++) {
              if (i >= 8) {
                pair.down().receive(tensor);
                pair.down().send(tensor);
              }
              pair.up().receive(tensor);
              assertThat(values[length - 1]).isEqualTo(i);
            }
          }
        });
  }

  @Test
  void aMiddleStageServesBothNeighboursWithOneIdInFlightManyTimes() {
    ActivationOptions options = ActivationOptions.of("aqsgd");
    int batches = 12;
    LocalGroup.run(
        3,
        world -> {
          int rank = world.rank();
          float[] values = new float[2 * LENGTH];
          Tensor tensor = Tensor.wrap(values);
          try (ActivationChannel.Downstream in =
                  rank > 0 ? ActivationChannel.fromPrevious(world, rank - 1, options) : null;
              ActivationChannel.Upstream out =
                  rank < 2 ? ActivationChannel.toNext(world, rank + 1, options) : null) {
            for (int i = 0, back = rank - 2; back < batches; i++, back++) {
              if (i < batches && in != null) {
                in.receive(tensor);
                assertThat(error(values, visit(i, 3, 3))).isLessThan(0.005f);
              }
              if (i < batches && out != null) {
                out.send(
                    new long[] {3, 3}, SHAPE, in == null ? Tensor.wrap(visit(i, 3, 3)) : tensor);
              }
              if (back >= 0 && out != null) {
                out.receive(tensor);
                assertThat(error(values, visit(back, 3, 3))).isLessThan(0.012f);
              }
              if (back >= 0 && in != null) {
                in.send(tensor);
              }
            }
          }
          return rank;
        });
  }
}
