package io.gradwire.compress.internal.codec.composite;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.ExchangePattern;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.spec.SpecParser;
import java.util.List;
import java.util.Map;

/** The parsed spec {@code powersgd}. */
public record LowRankSpec(String name, Map<String, String> options, int rank) implements CodecSpec {
  private static final int MAX_RANK = 1024;

  /**
   * In a layout that has matrices, vectors up to this length count as biases or norms, and are sent
   * uncompressed.
   */
  private static final int MAX_BIAS_LENGTH = 1 << 14;

  /** The maximum number of elements in a factor, which must fit in one array. */
  private static final int MAX_FACTOR_LENGTH = 1 << 30;

  /**
   * A vector is reshaped to rows of a multiple of this length, so that they fill SIMD registers.
   */
  private static final int ROW_ALIGNMENT = 32;

  public static LowRankSpec parse(SpecParser text) {
    int rank = (int) text.wholeNumber("rank", 4, 1, MAX_RANK);
    ExchangePattern.readOption(text);
    return new LowRankSpec(text.name(), text.options(), rank);
  }

  /** The rank must match, because it decides which parts are compressed and so have a residual. */
  @Override
  public boolean canResume(CodecSpec saved) {
    return saved instanceof LowRankSpec other && rank == other.rank;
  }

  @Override
  public boolean needsReducer() {
    return true;
  }

  @Override
  public StatefulCodec codec(Layout layout, KernelChoice choice, int worldSize) {
    boolean flat =
        layout.parts().stream()
            .noneMatch(
                part -> part.kind() == Layout.Kind.COMPRESSED && dimensions(part).size() > 1);
    return CompositeCodec.withRestUncompressed(
        this,
        layout,
        choice,
        worldSize,
        part ->
            (flat || dimensions(part).size() > 1 || part.length() > MAX_BIAS_LENGTH)
                && isWorthFactoring(part),
        matrices -> new LowRankCodec(this, matrices, choice));
  }

  private static List<Long> dimensions(Layout.Part part) {
    return part.shape().stream().filter(dimension -> dimension > 1).toList();
  }

  private boolean isWorthFactoring(Layout.Part part) {
    if (part.length() == 0) {
      return false;
    }
    long columns = columns(part);
    long rows = (part.length() + columns - 1) / columns;
    return 2.0 * rank * (double) (rows + columns) < (double) part.length()
        && Math.max(rows, columns) <= MAX_FACTOR_LENGTH / rank;
  }

  /**
   * The row length of a part seen as a matrix: the product of all dimensions but the slowest. A
   * vector is reshaped to a near square.
   */
  static long columns(Layout.Part part) {
    List<Long> dimensions = dimensions(part);
    if (dimensions.size() > 1) {
      return part.length() / dimensions.get(part.columnMajor() ? dimensions.size() - 1 : 0);
    }
    long side = (long) Math.ceil(Math.sqrt((double) part.length()));
    return side < ROW_ALIGNMENT ? side : side / ROW_ALIGNMENT * ROW_ALIGNMENT;
  }
}
