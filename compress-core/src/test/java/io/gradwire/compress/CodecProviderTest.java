package io.gradwire.compress;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class CodecProviderTest {
  private final ClassLoader original = Thread.currentThread().getContextClassLoader();

  @TempDir Path folder;

  /** Rounds each value to a byte, unless an option injects a fault. */
  public static class Rounding implements CodecProvider {
    @Override
    public String name() {
      return "round";
    }

    @Override
    public Map<String, String> options() {
      return Map.of("fault", "none");
    }

    @Override
    public Codec create(Map<String, String> options, Layout.Part part) {
      String fault = options.get("fault");
      if (fault.equals("option")) {
        throw new IllegalArgumentException("fault must be something else");
      }
      return new Codec() {
        @Override
        public int maxBytes() {
          return fault.equals("negative")
              ? -1
              : (int) part.length() - (fault.equals("long") ? 1 : 0);
        }

        @Override
        public void encode(float[] values, long step, int rank, ByteBuffer out) {
          for (int i = 0; i < values.length + (fault.equals("throws") ? 1 : 0); i++) {
            float value = values[i];
            out.put((byte) Math.round(value));
            values[i] = Float.NaN;
          }
        }

        @Override
        public void decode(ByteBuffer in, float[] values) {
          for (int i = fault.equals("unread") ? 1 : 0; i < values.length; i++) {
            values[i] = in.get() / (fault.equals("infinite") ? 0f : 1f);
          }
        }

        @Override
        public byte[] save() {
          return new byte[fault.equals("state") ? 1 : 0];
        }
      };
    }
  }

  public static final class DuplicateName extends Rounding {}

  public static final class BuiltInName extends Rounding {
    @Override
    public String name() {
      return "topk";
    }
  }

  /**
   * A codec that sends nothing and counts its encodings. A chosen call of restore throws an error.
   */
  public static final class FailingRestore implements CodecProvider {
    static final AtomicLong RESTORES_LEFT = new AtomicLong();

    @Override
    public String name() {
      return "falter";
    }

    @Override
    public Codec create(Map<String, String> options, Layout.Part part) {
      return new Codec() {
        private byte count;

        @Override
        public int maxBytes() {
          return 0;
        }

        @Override
        public void encode(float[] values, long step, int rank, ByteBuffer out) {
          count++;
        }

        @Override
        public void decode(ByteBuffer in, float[] values) {}

        @Override
        public int maxStateBytes() {
          return 1;
        }

        @Override
        public byte[] save() {
          return new byte[] {count};
        }

        @Override
        public void restore(byte[] state) {
          if (RESTORES_LEFT.decrementAndGet() == 0) {
            throw new OutOfMemoryError("planted");
          }
          count = state[0];
        }
      };
    }
  }

  @Test
  void anErrorAtAnyPointOfARestoreChangesNothing() throws IOException {
    registerProviders("FailingRestore");
    try (Compressor compressor = Compression.parse("falter").compressor(Layout.flat(2))) {
      compressor.save(folder.resolve("start"));
      compressor.compress(Tensor.wrap(new float[] {1, 2}));
      compressor.save(folder.resolve("before"));
      // A restore calls the codec to validate the state, and again after dropping the old one.
      for (int call = 1; call <= 2; call++) {
        FailingRestore.RESTORES_LEFT.set(call);
        assertThatThrownBy(() -> compressor.restore(folder.resolve("start"))).hasMessage("planted");
        compressor.save(folder.resolve("after"));
        assertThat(folder.resolve("after")).hasSameBinaryContentAs(folder.resolve("before"));
      }
    }
  }

  private void registerProviders(String... names) throws IOException {
    Path services = Files.createDirectories(folder.resolve("META-INF/services"));
    Files.write(
        services.resolve(CodecProvider.class.getName()),
        Stream.of(names).map(name -> getClass().getName() + "$" + name).toList());
    Thread.currentThread()
        .setContextClassLoader(new URLClassLoader(new URL[] {folder.toUri().toURL()}, original));
  }

  @AfterEach
  void restoreClassLoader() {
    Thread.currentThread().setContextClassLoader(original);
  }

  @Test
  void aCodecGetsErrorFeedbackUnlessThatIsOff() throws IOException {
    registerProviders("Rounding");
    assertThat(Compression.parse("round")).hasToString("round:fault=none,feedback=true");
    try (Compressor with = TestTensors.compressor("round", 1);
        Compressor without = TestTensors.compressor("round:feedback=false", 1)) {
      assertThat(TestTensors.step(with, 0.4f)).containsExactly(0);
      assertThat(TestTensors.step(with, 0.4f)).containsExactly(1);
      assertThat(TestTensors.step(without, 0.4f)).containsExactly(0);
      assertThat(TestTensors.step(without, 0.4f)).containsExactly(0);
    }
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "option | fault must be something else",
        "negative | has a maxBytes of -1",
        "long | wrote more than its maxBytes",
        "throws | failed in encode: java.lang.ArrayIndexOutOfBoundsException",
        "unread | left 1 bytes unread",
        "infinite | decoded NaN or infinity",
        "state | saved 1 bytes, and its maxStateBytes is 0"
      })
  void aFaultIsNamedWithItsCodec(String fault, String message) throws IOException {
    registerProviders("Rounding");
    assertThatThrownBy(
            () -> {
              try (Compressor compressor = TestTensors.compressor("round:fault=" + fault, 3)) {
                TestTensors.step(compressor, 1, 2, 3);
                compressor.save(folder.resolve("state"));
              }
            })
        .hasMessageContainingAll("round", message);
  }

  @Test
  void brokenProvidersAreNamedAndDoNotAffectOthers() throws IOException {
    registerProviders("Missing", "BuiltInName", "Rounding");
    assertThat(Compression.parse("topk").options()).containsKey("density");
    assertThat(Compression.parse("round").options()).containsKey("fault");
    assertThatThrownBy(() -> Compression.parse("rond"))
        .hasMessageContainingAll(
            "did you mean round?",
            "$Missing not found",
            "$BuiltInName cannot be used",
            "belongs to a built-in codec");
  }

  @Test
  void twoProvidersOfOneNameAreAnError() throws IOException {
    registerProviders("Rounding", "DuplicateName");
    assertThatThrownBy(() -> Compression.parse("round"))
        .hasMessageContainingAll("$Rounding", "$DuplicateName", "rename one");
  }
}
