package io.gradwire.experiments.simulation.server;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.server.internal.config.ServerTensorDescriptor;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.server.internal.wire.ServerReply;
import java.util.List;
import java.util.stream.IntStream;

/**
 * The simulation's tensor, whose values show which pushes have been applied. Each server's range
 * has four parts:
 *
 * <ol>
 *   <li>a marker slot for every push, which only that push sets and which no codec rounds;
 *   <li>weights, which go through the codecs;
 *   <li>a second copy of the slots, which in a large range is pulled in a different message;
 *   <li>a frozen element that identifies the worker whose initial values were taken.
 * </ol>
 */
final class PushTrackingTensor {
  static final int SLOTS = 96;

  final ServerTensorDescriptor descriptor;
  private final int servers;
  private final int weightCount;

  PushTrackingTensor(ServerScenario scenario) {
    servers = scenario.servers();
    weightCount = scenario.large() ? ServerReply.Attachment.MAX_VALUES + 500 : 200;
    // Use statistics, which optimizers do not scale. A round averages them under every rule, so sum
    // needs dense parts.
    Layout.Kind slots =
        scenario.rule().kind() == UpdateRuleSpec.Kind.SUM
            ? Layout.Kind.DENSE
            : Layout.Kind.STATISTIC;
    Layout.Builder layout = Layout.builder();
    for (int server = 0; server < servers; server++) {
      layout
          .add("slots" + server, slots, SLOTS)
          .add("weights" + server, weightCount)
          .add("echo" + server, slots, SLOTS)
          .add("stamp" + server, Layout.Kind.FROZEN, 1);
    }
    descriptor =
        new ServerTensorDescriptor(
            layout.build(),
            Compression.parse(scenario.pushes()),
            Compression.parse(scenario.pulls()),
            scenario.consistency(),
            scenario.rule(),
            List.of());
  }

  private int rangeLength() {
    return SLOTS + weightCount + SLOTS + 1;
  }

  float[] zeros() {
    return new float[servers * rangeLength()];
  }

  float[] initialValues(int rank) {
    float[] values = zeros();
    for (int server = 1; server <= servers; server++) {
      values[server * rangeLength() - 1] = rank + 1;
    }
    return values;
  }

  /** Small integers, so that sums are exact. */
  private static float weight(int slot, int index) {
    return (float) (((slot + 3) * (index + 1) * 0x9E3779B1) >> 28);
  }

  float[] gradient(int slot, boolean finite) {
    float[] update = zeros();
    for (int start = 0; start < update.length; start += rangeLength()) {
      update[start + slot] = 1;
      update[start + SLOTS + weightCount + slot] = 1;
      for (int i = 0; i < weightCount; i++) {
        update[start + SLOTS + i] = weight(slot, i);
      }
    }
    update[SLOTS] = finite ? update[SLOTS] : Float.NaN;
    return update;
  }

  /** The factor with which a push has been applied on a server, or 0. */
  float appliedFactor(float[] values, int server, int slot) {
    int at = server * rangeLength() + slot;
    return Math.max(Math.abs(values[at]), Math.abs(values[at + SLOTS + weightCount]));
  }

  /** Whether both copies of a push's slot show that it was applied. */
  boolean containsPush(float[] values, int server, int slot) {
    int at = server * rangeLength() + slot;
    return values[at] != 0 && values[at] == values[at + SLOTS + weightCount];
  }

  /** The rank whose initial values a server took, or -1 for zeros. */
  int creatorRank(float[] values, int server) {
    return (int) values[(server + 1) * rangeLength() - 1] - 1;
  }

  /** Whether a range's weights are the sum of the pushes whose slots are set. */
  boolean matchesMarkedSum(float[] values, int server) {
    int[] marked =
        IntStream.range(0, SLOTS)
            .filter(slot -> appliedFactor(values, server, slot) != 0)
            .toArray();
    for (int i = 0; i < weightCount; i++) {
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
  long hashRange(float[] values, int server) {
    long hash = 0;
    for (int i = server * rangeLength(); i < (server + 1) * rangeLength(); i++) {
      hash = Long.rotateLeft(hash, 23) * 0x9E3779B97F4A7C15L + Float.floatToRawIntBits(values[i]);
    }
    return hash;
  }
}
