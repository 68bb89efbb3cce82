package io.gradwire.server.internal.config;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.LocalGroup;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.wire.MalformedMessageException;
import java.util.List;
import java.util.OptionalLong;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/**
 * Tests descriptors, which arrive as untrusted bytes from the network and the disk, and their
 * ranges.
 */
class ServerTensorDescriptorTest {
  private static final ServerTensorDescriptor USUAL =
      new ServerTensorDescriptor(
          Layout.builder()
              .add("W", 37, 29)
              .addColumnMajor("V", Layout.Kind.DENSE, 3, 5)
              .add("f", Layout.Kind.FROZEN, 2)
              .build(),
          Compression.parse("int8; W=topk"),
          Compression.parse("fp16"),
          ConsistencyMode.parse("ssp:3"),
          UpdateRuleSpec.parse("adam:rate=0.1"),
          List.of("the seed 1"));

  @Test
  void aDescriptorSurvivesEncodingAndDecoding() {
    assertThat(ServerTensorDescriptor.decode(USUAL.encode())).isEqualTo(USUAL);
  }

  private static ServerTensorDescriptor withSetting(String wording, long hash) {
    return new ServerTensorDescriptor(
        USUAL.layout(),
        USUAL.pushes(),
        USUAL.pulls(),
        USUAL.consistency(),
        USUAL.rule(),
        List.of(wording),
        OptionalLong.of(hash));
  }

  @Test
  void settingsThatHaveAHashAreComparedByItAndNotByTheirWording() {
    ServerTensorDescriptor stored =
        ServerTensorDescriptor.decode(withSetting("the seed 1", 1).encode());
    assertThat(stored.differenceFrom(withSetting("1 as its seed", 1))).isEmpty();
    assertThat(stored.differenceFrom(withSetting("the seed 1", 2))).isPresent();
    assertThat(stored.differenceFrom(withSetting("the seed 2", 2)).orElseThrow())
        .contains("the seed 1", "the seed 2");
  }

  @Test
  void anyByteChangedGivesAnErrorOrAnotherTensorOfPossibleSize() {
    byte[] whole = USUAL.encode();
    for (int at = 0; at < whole.length; at++) {
      for (int value : new int[] {0, 1, '9', 0x7f, 0x80, 0xff}) {
        byte[] bytes = whole.clone();
        bytes[at] = (byte) value;
        ServerTensorDescriptor other;
        try {
          other = ServerTensorDescriptor.decode(bytes);
        } catch (IllegalArgumentException | MalformedMessageException e) {
          assertThat(bytes).isNotEqualTo(whole);
          continue;
        }
        assertThat(other.memoryFootprint(ServerShardRange.of(other.layout(), 0, 1)))
            .isGreaterThan(4 * other.layout().length());
        assertThat(USUAL.differenceFrom(other).isEmpty())
            .as("byte %d as %d", at, value)
            .isEqualTo(other.equals(USUAL));
      }
    }
  }

  @Test
  void rangesCoverTheTensorAndShareWhatIsNotFrozenEvenly() {
    SplittableRandom random = new SplittableRandom(3);
    for (int trial = 0; trial < 200; trial++) {
      Layout.Builder parts = Layout.builder();
      for (int part = random.nextInt(5); part >= 0; part--) {
        parts.add("p" + part, Layout.Kind.values()[random.nextInt(4)], random.nextInt(9));
      }
      Layout layout = parts.build();
      int count = random.nextInt(1, 7);
      List<ServerShardRange> ranges =
          IntStream.range(0, count).mapToObj(i -> ServerShardRange.of(layout, i, count)).toList();
      float[] whole = LocalGroup.gaussian(trial, (int) layout.length());
      Tensor joined =
          Tensor.concat(ranges.stream().map(range -> range.in(Tensor.wrap(whole))).toList());
      float[] read = new float[(int) joined.length()];
      joined.read(0, read, 0, read.length);
      assertThat(read).as("trial %d", trial).isEqualTo(whole);
      long live = ServerShardRange.of(layout, 0, 1).nonFrozen().length();
      assertThat(ranges)
          .allSatisfy(
              range ->
                  assertThat(range.nonFrozen().length()).isBetween(live / count, live / count + 1));
    }
  }
}
