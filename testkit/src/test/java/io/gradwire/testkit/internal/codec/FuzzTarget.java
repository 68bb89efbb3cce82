package io.gradwire.testkit.internal.codec;

import com.sun.management.ThreadMXBean;
import io.gradwire.compress.CodecProvider;
import io.gradwire.compress.Compression;
import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.codec.ExchangePattern;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.StatelessCodec;
import io.gradwire.compress.internal.codec.elementwise.ElementwiseSpec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * The entry point that Jazzer calls. An input's first byte selects the spec parser or a codec. For
 * a codec, the next two bytes select one of its decoders and a size, and the rest is XORed onto a
 * valid frame, so that even the shortest input gets past the header.
 */
public final class FuzzTarget {
  private static final int LENGTH = 150;
  private static final Layout LAYOUT =
      Layout.builder()
          .add("weight", 9, 11)
          .add("bias", Layout.Kind.DENSE, 3)
          .add("frozen", Layout.Kind.FROZEN, 2)
          .add("norm", 43)
          .add("mean", Layout.Kind.STATISTIC, 3)
          .build();

  /** Far more than any decoder needs for this layout. */
  private static final long MAX_ALLOCATED_BYTES = 4 << 20;

  private static final List<String> SPECS =
      List.of(
          "none",
          "fp16",
          "bf16:feedback=true",
          "int8",
          "int4:block=40",
          "int2:feedback=false",
          "sign",
          "lz4",
          "topk:density=0.1",
          "topk:density=0.95",
          "topk:density=0.2,bits=16",
          "dgc:momentum=0.9,density=0.05,warmup=3,scope=tensor",
          "powersgd:rank=2",
          "listing",
          "int8; n*=topk; w*=listing");

  /** The words that the input bytes from 128 on stand for in a spec. */
  private static final List<String> WORDS =
      Stream.concat(
              CodecSpec.BUILT_IN.stream(),
              Stream.of(
                  ("listing :density= :bits= ,bits= ,momentum= :momentum= ,nesterov= ,masking="
                       + " ,clip= ,warmup= ,scope= :exchange= :rank= :block= ,block= :feedback="
                       + " ,rounding= ,seed= stochastic owners tensor auto true false off 0.9 1e-12"
                       + " 1e308 1e-320 4 32 % ;*= ;w*= ;norm= é 😀")
                      .split(" ")))
          .toList();

  private static final ThreadMXBean THREADS = (ThreadMXBean) ManagementFactory.getThreadMXBean();
  private static final KernelChoice SCALAR = new KernelChoice("scalar", 1);
  private static final KernelChoice BEST = new KernelChoice("auto", 1);
  private static final List<List<Decoder>> DECODERS =
      SPECS.stream().map(FuzzTarget::decoders).toList();

  private FuzzTarget() {}

  /** A custom codec that validates nothing. It sends pairs of an index and a value. */
  public static final class Listing implements CodecProvider {
    @Override
    public String name() {
      return "listing";
    }

    @Override
    public Codec create(Map<String, String> options, Layout.Part part) {
      return new Codec() {
        @Override
        public int maxBytes() {
          return 16;
        }

        @Override
        public void encode(float[] values, long step, int rank, ByteBuffer out) {
          out.putInt(0).putFloat(values[0]);
        }

        @Override
        public void decode(ByteBuffer in, float[] values) {
          while (in.hasRemaining()) {
            values[in.getInt()] = in.getFloat();
          }
        }
      };
    }
  }

  private interface Decoding {
    /** Backend 0 is the scalar kernels, and backend 1 the fastest available. */
    void run(int backend, Frame bytes, Tensor out);
  }

  private record Decoder(Frame valid, boolean overwritesAll, Decoding decoding) {}

  private static List<Decoder> decoders(String text) {
    CodecSpec spec = CodecSpec.parse(text);
    SplittableRandom random = new SplittableRandom(1);
    CodecTestExchange group = new CodecTestExchange(text, LAYOUT, List.of(SCALAR, BEST));
    group.step(CodecTestInputs.gradients(random, LAYOUT, 2), CodecTestExchange.Route.GATHER);
    List<Decoder> decoders = new ArrayList<>();
    for (int i = 0; i < group.codec(0).chunks().size(); i++) {
      int chunk = i;
      Frame valid = group.received(chunk).get(0);
      decoders.add(
          new Decoder(
              valid,
              false,
              (backend, bytes, out) -> decode(group, backend, chunk, List.of(valid, bytes), out)));
      if (group.codec(0).routing(chunk) != ExchangePattern.UNMERGED) {
        decoders.add(
            new Decoder(
                valid,
                false,
                (backend, bytes, out) -> {
                  PagedFrame sum = new PagedFrame();
                  group.codec(backend).beginAttempt(0, 0, out);
                  group
                      .chunk(backend, chunk)
                      .merge(List.of(valid, bytes), SumCoefficients.mean(2), 2, sum);
                  try {
                    decode(group, backend, chunk, List.of(sum), out);
                  } catch (CorruptAddendException e) {
                    throw new AssertionError(
                        "an owner would be blamed for a term that it accepted", e);
                  }
                }));
      }
    }
    // Runs of equal values make lz4 compress, and a 16-bit tensor takes other code paths.
    float[] steps = new float[LENGTH];
    IntStream.range(0, LENGTH).forEach(i -> steps[i] = (float) Math.floor(i / 30.0));
    for (Tensor input :
        List.of(
            Tensor.wrap(CodecTestInputs.gaussian(random, LAYOUT)),
            Tensor.wrap(steps),
            CodecTestInputs.toTensor(DataType.BFLOAT16, steps))) {
      if (!spec.needsReducer()) {
        List<StatefulCodec> codecs = List.of(spec.codec(LAYOUT, SCALAR), spec.codec(LAYOUT, BEST));
        Frame valid = Frame.of(codecs.get(0).compress(input).toByteArray());
        decoders.add(
            new Decoder(
                valid, true, (backend, bytes, out) -> codecs.get(backend).decompress(bytes, out)));
        decoders.add(
            new Decoder(
                valid,
                true,
                (backend, bytes, out) ->
                    codecs
                        .get(backend)
                        .decodeAndSum(List.of(valid, bytes), SumCoefficients.mean(2), out)));
      }
      if (spec instanceof ElementwiseSpec) {
        CodecSpec single =
            spec.options().containsKey("feedback") ? spec.with("feedback", "false") : spec;
        List<StatelessCodec> runs =
            List.of(single.statelessCodec(SCALAR.open()), single.statelessCodec(BEST.open()));
        PagedFrame valid = new PagedFrame();
        runs.get(0).encode(input, 1, null, 0, valid);
        decoders.add(
            new Decoder(
                valid, true, (backend, bytes, out) -> runs.get(backend).decode(bytes, out)));
      }
    }
    return decoders;
  }

  private static void decode(
      CodecTestExchange group, int backend, int chunk, List<Frame> addends, Tensor out) {
    if (group.chunk(backend, chunk).needsPrevious()) {
      decode(group, backend, chunk - 1, group.received(chunk - 1), out);
    }
    group.codec(backend).beginAttempt(0, 0, out);
    group.chunk(backend, chunk).decodeAndSum(addends, SumCoefficients.mean(addends.size()));
  }

  public static void fuzzerTestOneInput(byte[] input) {
    if (input.length < 4) {
      return;
    }
    int choice = Byte.toUnsignedInt(input[0]);
    if (choice >= 192) {
      parse(input);
      return;
    }
    List<Decoder> decoders = DECODERS.get(choice % SPECS.size());
    Decoder decoder = decoders.get(Byte.toUnsignedInt(input[1]) % decoders.size());
    // An odd third byte changes the size. The fourth says where the damage starts.
    int size = (int) decoder.valid.size();
    size =
        input[2] % 2 == 0
            ? size
            : Math.max(0, size + input[2] / 2 * (input[2] % 4 == -1 ? 1 + size / 64 : 1));
    byte[] bytes = Arrays.copyOf(decoder.valid.toByteArray(), size);
    int start = Byte.toUnsignedInt(input[3]) * size / 256;
    for (int i = 4; i < input.length && start + i - 4 < size; i++) {
      bytes[start + i - 4] ^= input[i];
    }
    float[] scalar = decode(decoder, 0, Frame.of(bytes), 7);
    float[] best = decode(decoder, 1, Frame.of(bytes), decoder.overwritesAll ? 9 : 7);
    require(
        Arrays.equals(scalar, best),
        "the result depends on the kernels or on what the tensor held");
  }

  /** Returns nothing if the bytes are refused. */
  private static float[] decode(Decoder decoder, int backend, Frame bytes, float fillValue) {
    float[] out = new float[LENGTH];
    Arrays.fill(out, fillValue);
    float[] before = out.clone();
    long allocated = THREADS.getCurrentThreadAllocatedBytes();
    long classes = ManagementFactory.getClassLoadingMXBean().getTotalLoadedClassCount();
    try {
      decoder.decoding.run(backend, bytes, Tensor.wrap(out));
      return out;
    } catch (CorruptFrameException | CorruptAddendException e) {
      require(Arrays.equals(before, out), "a refused frame has changed the tensor");
      return new float[0];
    } finally {
      // Jazzer allocates much when it instruments a class.
      require(
          THREADS.getCurrentThreadAllocatedBytes() - allocated < MAX_ALLOCATED_BYTES
              || ManagementFactory.getClassLoadingMXBean().getTotalLoadedClassCount() > classes,
          "a huge allocation");
    }
  }

  private static void parse(byte[] input) {
    StringBuilder text = new StringBuilder();
    for (int i = 1; i < input.length; i++) {
      text.append(
          input[i] < 0
              ? WORDS.get((input[i] & 127) % WORDS.size())
              : String.valueOf((char) input[i]));
    }
    Compression compression;
    try {
      compression = Compression.parse(text.toString());
    } catch (IllegalArgumentException e) {
      require(e.getClass() == IllegalArgumentException.class, "not one of our errors: " + e);
      return;
    }
    require(
        Compression.parse(compression.toString()).equals(compression),
        "does not parse back: " + text);
    try (StatefulCodec codec = CodecSpec.parse(compression.toString()).codec(LAYOUT, SCALAR, 3)) {
      codec.estimatedBytes(0, DataType.FLOAT32);
    } catch (IllegalArgumentException e) {
      require(e.getClass() == IllegalArgumentException.class, "not one of our errors: " + e);
    }
  }

  private static void require(boolean condition, String problem) {
    if (!condition) {
      throw new AssertionError(problem);
    }
  }
}
