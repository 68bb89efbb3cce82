package io.gradwire.experiments.bench.wan;

import static io.gradwire.cli.common.FlagChecks.badInput;

import io.gradwire.transport.internal.UnitParser;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The flags that set the smallest and the largest tensor to all-reduce. */
public final class SizeRangeOptions {
  private static final long MAX_BYTES = 4L << 30;

  /** The sizes in bytes. */
  public record SizeRange(long from, long to) {}

  @Option(
      names = {"-b", "--minbytes"},
      paramLabel = "SIZE",
      description = "The smallest size to all-reduce (default: 4K, or --maxbytes if that is less).")
  @Nullable String minBytes;

  @Option(
      names = {"-e", "--maxbytes"},
      paramLabel = "SIZE",
      description =
          "The largest size to all-reduce (default: 8M, or 1M in a sweep; at least --minbytes).")
  @Nullable String maxBytes;

  public SizeRange parse(long defaultMaxBytes) {
    long to = maxBytes == null ? defaultMaxBytes : UnitParser.parseBytes("-e", maxBytes);
    long from = minBytes == null ? Math.min(4096, to) : UnitParser.parseBytes("-b", minBytes);
    to = maxBytes == null ? Math.max(from, to) : to;
    if (from < Float.BYTES || from > to || to > MAX_BYTES) {
      throw badInput(
          "the sizes run from %d to %d bytes; -b must not exceed -e, and both must be from 4 to 4G",
          from, to);
    }
    return new SizeRange(from, to);
  }
}
