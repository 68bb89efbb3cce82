package io.gradwire.testkit;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.CodecProvider;
import io.gradwire.compress.Layout;
import java.nio.ByteBuffer;
import java.util.Map;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class WrongCodecsTest {
  private final CodecContract contract = new BuiltInCodecsTest();

  /**
   * A codec that sends its first elements exactly, and decodes them in the faulty way that an
   * option selects.
   */
  public static final class Wrong implements CodecProvider {
    @Override
    public String name() {
      return "wrong";
    }

    @Override
    public Map<String, String> options() {
      return Map.of("times", "1", "shift", "0", "most", "10000");
    }

    @Override
    public Codec create(Map<String, String> options, Layout.Part part) {
      int times = Integer.parseInt(options.get("times"));
      int shift = Integer.parseInt(options.get("shift"));
      int count = (int) Math.min(part.length(), Integer.parseInt(options.get("most")));
      return new Codec() {
        @Override
        public int maxBytes() {
          return Float.BYTES * count;
        }

        @Override
        public void encode(float[] values, long step, int rank, ByteBuffer out) {
          for (int i = 0; i < count; i++) {
            out.putFloat(values[i]);
          }
        }

        @Override
        public void decode(ByteBuffer in, float[] values) {
          for (int i = 0; i < count; i++) {
            values[(i + shift) % values.length] = times * in.getFloat();
          }
        }
      };
    }
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "wrong:times=-1",
        "wrong:times=-1,feedback=false",
        "wrong:times=0",
        "wrong:shift=1",
        "wrong:shift=1,most=1",
        "int8; norm=wrong:shift=1"
      })
  void theContractFailsADecodingThatIsNotLikeTheGradient(String spec) {
    assertThatThrownBy(() -> contract.resultsCorrelateWithTheGradients(spec))
        .isInstanceOf(AssertionError.class)
        .hasMessageContaining("decodes to");
  }

  @ParameterizedTest
  @ValueSource(strings = {"wrong", "wrong:most=1", "wrong:most=1,times=100,feedback=false"})
  void theContractPassesADecodingThatIsOnlySparseOrScaledUp(String spec) {
    contract.resultsCorrelateWithTheGradients(spec);
  }
}
