package io.gradwire.training.internal.activation;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatCode;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.call.PointToPointFrameTransfer;
import io.gradwire.training.ActivationChannel;
import io.gradwire.training.ActivationOptions;
import io.gradwire.training.ChannelFixture;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Queue;
import java.util.SplittableRandom;
import java.util.TreeMap;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@SuppressWarnings("FutureReturnValueIgnored")
class ChannelPropertiesTest {
  private static final long[][] SHAPES = {{4, 64}, {64, 4}, {131}, {7, 100}};
  private static final int STEPS = 80;

  @TempDir Path folder;

  /** Runs one end through a random scenario that both ends draw from the same seed. */
  private final class ScriptedEnd {
    final Communicator world;
    final SplittableRandom random;
    final boolean upstream;
    final String spec;
    final List<Path> files = new ArrayList<>();
    final List<Map<Long, String>> states = new ArrayList<>();
    final Queue<float[]> inFlight = new ArrayDeque<>();
    ActivationEndpoint end;
    int changes;

    ScriptedEnd(Communicator world, long seed) {
      this.world = world;
      random = new SplittableRandom(seed);
      upstream = world.rank() == 0;
      spec =
          String.format(
              Locale.ROOT,
              "aqsgd:forward=%d,block=%d,buffer=%s",
              random.nextInt(2, 9),
              8 * random.nextInt(1, 33),
              List.of("fp32", "fp16", "bf16").get(random.nextInt(3)));
      // Another run, with the same ids. Each end keeps the buffers of a different one.
      for (int run = 0; run < 2; run++) {
        open();
        for (int i = 0; i < 4; i++) {
          pass(1 + run, i);
        }
        if (run == world.rank()) {
          save(seed + "-foreign");
        }
        close();
      }
      open();
      for (int step = 0; step < STEPS; step++) {
        act(seed + "-" + step);
        pass(0, step);
      }
      close();
    }

    long own(long bound) {
      long first = random.nextLong(bound);
      long second = random.nextLong(bound);
      return upstream ? first : second;
    }

    void open() {
      ActivationOptions options =
          ActivationOptions.of(spec)
              .folder(folder)
              .memoryBytes(own(12_000))
              .fileBytes(own(4) * own(20_000));
      end =
          (ActivationEndpoint)
              (upstream
                  ? ActivationChannel.toNext(world, 1, options)
                  : ActivationChannel.fromPrevious(world, 0, options));
    }

    void close() {
      drain(0);
      end.close();
    }

    void save(String name) {
      files.add(folder.resolve(name + "-" + world.rank()));
      end.save(files.get(files.size() - 1));
    }

    void act(String name) {
      int event = random.nextInt(25);
      if (event == 0) {
        close();
        open();
      } else if (event == 1) {
        save(name);
      }
      if (event == 0 || event == 2 || event == 3) {
        long choice = own(4);
        Path any = files.get((int) own(files.size()));
        if (choice > 0) {
          end.restore(choice == 1 ? any : files.get(files.size() - 1));
        }
      }
    }

    void pass(int run, int step) {
      long[] ids = random.longs(random.nextInt(7), 0, 12).toArray();
      long[] shape = SHAPES[random.nextInt(8) == 0 ? random.nextInt(SHAPES.length) : 0];
      float[] values =
          ChannelFixture.samples(run, step, (int) ActivationBatch.lengthOf(shape), ids);
      if (values.length > 0 && random.nextInt(8) == 0) {
        values[random.nextInt(values.length)] = random.nextBoolean() ? Float.NaN : 1e30f;
      }
      end.prefetch(ids);
      if (end instanceof ActivationSender up) {
        up.send(ids, shape, Tensor.wrap(values));
      } else {
        float[] arrived = new float[values.length];
        ((ActivationReceiver) end).receive(Tensor.wrap(arrived));
        float error = ChannelFixture.error(arrived, values);
        assertThat(error).as("step %d of %s", step, spec).isLessThan(0.02f);
        changes += error > 0 ? 1 : 0;
      }
      Map<Long, String> state = new TreeMap<>();
      end.cache
          .entries()
          .forEach(
              (id, entry) ->
                  state.put(
                      id,
                      new String(
                          end.cache.read(entry),
                          0,
                          entry.length * end.cache.type().bytes(),
                          StandardCharsets.ISO_8859_1)));
      states.add(state);
      inFlight.add(values);
      drain(random.nextInt(5));
    }

    void drain(int left) {
      while (inFlight.size() > left) {
        float[] values = inFlight.remove();
        if (end instanceof ActivationSender up) {
          float[] gradient = new float[values.length];
          up.receive(Tensor.wrap(gradient));
          assertThat(ChannelFixture.error(gradient, values)).isLessThan(0.005f);
        } else {
          ((ActivationReceiver) end).send(Tensor.wrap(values));
        }
      }
    }
  }

  @Test
  void afterEveryBatchBothEndsHoldTheSameBuffers() {
    for (long seed = 0; seed < Long.getLong("seeds", 6); seed++) {
      long story = seed;
      assertThatCode(
              () -> {
                List<ScriptedEnd> ends = LocalGroup.run(2, world -> new ScriptedEnd(world, story));
                assertThat(ends.get(0).states.equals(ends.get(1).states)).isTrue();
                assertThat(ends.get(1).changes).as("batches with changes").isPositive();
              })
          .as("seed %d", seed)
          .doesNotThrowAnyException();
    }
  }

  @Test
  void allocationsAcrossChunksBlocksAndGapsKeepTheirBytes() {
    SplittableRandom random = new SplittableRandom(1);
    Map<long[], byte[]> held = new LinkedHashMap<>();
    try (ActivationStorage storage = new ActivationStorage(1_500_000, 2_000_000, folder)) {
      long free = storage.capacity();
      for (int i = 0; i < 60; i++) {
        byte[] bytes = new byte[random.nextInt(1, 700_000)];
        random.nextBytes(bytes);
        while (free < bytes.length) {
          long[] victim = List.copyOf(held.keySet()).get(random.nextInt(held.size()));
          free += held.remove(victim).length;
          storage.free(victim);
        }
        long[] extents = storage.allocate(bytes.length);
        free -= bytes.length;
        storage.write(extents, bytes);
        held.put(extents, bytes);
        storage.prefetch(List.of(extents));
        held.forEach(
            (place, expected) -> {
              byte[] read = new byte[expected.length];
              storage.read(place, read);
              assertThat(Arrays.mismatch(read, expected)).isEqualTo(-1);
            });
      }
      held.keySet().forEach(storage::free);
      assertThat(storage.allocate((int) storage.capacity())).containsExactly(0, storage.capacity());
    }
  }

  @Test
  void anOutOfOrderOrMalformedMessageIsNeverApplied() {
    ChannelFixture.run(
        fixture -> {
          assertRejected(
              fixture,
              "message 2 where 3 was due",
              batch -> batch.begin(ActivationMessage.Kind.BATCH, 2, 0));
          assertRejected(
              fixture, "out of turn", batch -> batch.begin(ActivationMessage.Kind.GRADIENT, 3, 0));
          assertRejected(fixture, "an impossible count", batch -> batch.putInt(0).putInt(-1));
          assertRejected(
              fixture,
              "an impossible shape",
              batch -> batch.putInt(0).putLongs(new long[] {-1}).putInt(0));
          assertRejected(fixture, "this spec does not have", batch -> sample(batch, 1, 1, 0));
          assertRejected(fixture, "bytes for samples that take", batch -> sample(batch, 1, 3, 8));
          assertRejected(
              fixture,
              "4 bytes for samples that take 536870912",
              batch -> {
                batch.begin(ActivationMessage.Kind.EVALUATION, 3, 1024);
                new ActivationBatch(new long[1], new long[] {1 << 27}, DataType.FLOAT32)
                    .writeHeader(batch);
                batch.putInt(0).putInt(0);
              });
          assertRejected(fixture, "has no buffer here", batch -> sample(batch, 2, 3, 140));
          assertRejected(fixture, "gives another buffer here", batch -> sample(batch, 1, 3, 140));
        });
  }

  private static void sample(ActivationMessage batch, long id, int mode, int bytes) {
    batch
        .putInt(0)
        .putLongs(ChannelFixture.SHAPE)
        .putLongs(new long[] {id})
        .putInt(mode)
        .reserve(bytes);
  }

  private static void assertRejected(
      ChannelFixture fixture, String error, Consumer<ActivationMessage> malform) {
    try (ChannelFixture.Pair pair = fixture.open("aqsgd")) {
      Tensor tensor = Tensor.wrap(pair.sendActivations(ChannelFixture.visit(0, 1), 1));
      ActivationMessageTransport peer = ((ActivationEndpoint) pair.up()).messages;
      ActivationMessage message = peer.begin(ActivationMessage.Kind.BATCH, 1024);
      malform.accept(message);
      peer.send(message);
      assertThatThrownBy(() -> pair.down().receive(tensor))
          .isInstanceOf(MismatchException.class)
          .hasMessageContaining(error);
      assertThatThrownBy(pair.down()::next).hasMessageContaining("failed earlier");
      assertThatThrownBy(() -> pair.up().receive(tensor))
          .isInstanceOf(GroupLostException.class)
          .hasMessageContaining(error);
    }
  }

  @Test
  void aFrameOverTheLimitIsRefusedBeforeItIsStored() {
    PagedFrame frame = new PagedFrame();
    PointToPointFrameTransfer receive =
        PointToPointFrameTransfer.receiveFrom(
            0, frame, new PointToPointFrameTransfer.Limits(false, 100, 100), Duration.ofSeconds(1));
    for (String announced :
        List.of(
            "a message of 101 bytes",
            "a message of 0 bytes",
            "a notice of 8 bytes",
            "8 FLOAT32 as none")) {
      assertThat(receive.accepts(announced)).as(announced).isFalse();
    }
    assertThat(frame.size()).isZero();
    assertThat(receive.accepts("a message of 100 bytes")).isTrue();
  }
}
