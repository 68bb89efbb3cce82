package io.gradwire.testkit.internal.server;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.server.internal.terms.Declaration;
import io.gradwire.server.internal.terms.Rule;
import io.gradwire.server.internal.wire.Reply;
import java.util.List;
import java.util.stream.IntStream;

/**
 * The simulation's tensor, whose values show which pushes have been applied. Each server's range has four parts:
 * <ol>
 * <li>a marker slot for every push, which only that push sets and which no codec rounds;
 * <li>weights, which go through the codecs;
 * <li>a second copy of the slots, which in a large range is pulled in a different message;
 * <li>a frozen element that identifies the worker whose initial values were taken.
 * </ol>
 */
final class Tally {
  static final int SLOTS = 96;

  final Declaration declaration;
  private final int servers;
  private final int weights;

  Tally(Scenario scenario) {
    servers = scenario.servers();
    weights = scenario.large() ? Reply.Values.MAX_LENGTH + 500 : 200;
    // Use statistics, which optimizers do not scale. A round averages them under every rule, so sum
    // needs dense parts.
    Layout.Kind slots =
        scenario.rule().kind() == Rule.Kind.SUM ? Layout.Kind.DENSE : Layout.Kind.STATISTIC;
    Layout.Builder layout = Layout.builder();
    for (int server = 0; server < servers; server++) {
      layout
          .add("slots" + server, slots, SLOTS)
          .add("weights" + server, weights)
          .add("echo" + server, slots, SLOTS)
          .add("stamp" + server, Layout.Kind.FROZEN, 1);
    }
    declaration =
        new Declaration(
            layout.build(),
            Compression.parse(scenario.pushes()),
            Compression.parse(scenario.pulls()),
            scenario.consistency(),
            scenario.rule(),
            List.of());
  }

  private int rangeLength() {
    return SLOTS + weights + SLOTS + 1;
  }

  float[] blank() {
    return new float[servers * rangeLength()];
  }

  float[] firstValues(int rank) {
    float[] values = blank();
    for (int server = 1; server <= servers; server++) {
      values[server * rangeLength() - 1] = rank + 1;
    }
    return values;
  }

  /** Small integers, so that sums are exact. */
  private static float weight(int slot, int index) {
    return (float) (((slot + 3) * (index + 1) * 0x9E3779B1) >> 28);
  }

  float[] update(int slot, boolean finite) {
    float[] update = blank();
    for (int start = 0; start < update.length; start += rangeLength()) {
      update[start + slot] = 1;
      update[start + SLOTS + weights + slot] = 1;
      for (int i = 0; i < weights; i++) {
        update[start + SLOTS + i] = weight(slot, i);
      }
    }
    update[SLOTS] = finite ? update[SLOTS] : Float.NaN;
    return update;
  }

  /** The factor with which a push has been applied on a server, or 0. */
  float mark(float[] values, int server, int slot) {
    int at = server * rangeLength() + slot;
    return Math.max(Math.abs(values[at]), Math.abs(values[at + SLOTS + weights]));
  }

  /** Whether both copies of a push's slot show that it was applied. */
  boolean holds(float[] values, int server, int slot) {
    int at = server * rangeLength() + slot;
    return values[at] != 0 && values[at] == values[at + SLOTS + weights];
  }

  /** The rank whose initial values a server took, or -1 for zeros. */
  int stamp(float[] values, int server) {
    return (int) values[(server + 1) * rangeLength() - 1] - 1;
  }

  /** Whether a range's weights are the sum of the pushes whose slots are set. */
  boolean addsUp(float[] values, int server) {
    int[] marked =
        IntStream.range(0, SLOTS).filter(slot -> mark(values, server, slot) != 0).toArray();
    for (int i = 0; i < weights; i++) {
      float sum = 0;
      for (int slot : marked) {
        sum += weight(slot, i);
      }
      if (values[server * rangeLength() + SLOTS + i] != sum) {
        return false;
      }
    }
    return true;
  }

  /** A hash of a range's bits. */
  long bits(float[] values, int server) {
    long hash = 0;
    for (int i = server * rangeLength(); i < (server + 1) * rangeLength(); i++) {
      hash = Long.rotateLeft(hash, 23) * 0x9E3779B97F4A7C15L + Float.floatToRawIntBits(values[i]);
    }
    return hash;
  }
}
