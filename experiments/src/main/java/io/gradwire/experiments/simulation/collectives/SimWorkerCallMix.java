package io.gradwire.experiments.simulation.collectives;

import io.gradwire.experiments.simulation.world.SimScenario;
import java.util.List;
import java.util.SplittableRandom;

/**
 * The calls that the workers of a simulated job make.
 *
 * @param spec the reducer's compression, or a spec of local updates
 * @param plainReducer whether the reducer has no shared model, so that the library sends no weights
 *     to joiners
 * @param sumsEvery one round in this many is a stateless collective that yields a sum; the others
 *     are the reducer's
 * @param joinsAtSums whether that collective is a join point too, so that a step has several.
 *     Otherwise an evicted worker skips it.
 * @param sumSpec the compression of that collective, which is lossless
 * @param sites the number of sites that the ranks are spread over, or 0 for none
 * @param transfers whether and how the workers run a {@link SimSendReceiveWorkload}
 */
public record SimWorkerCallMix(
    String spec,
    int gradientLength,
    boolean plainReducer,
    int sumsEvery,
    SumCollective sum,
    boolean joinsAtSums,
    String sumSpec,
    int sumLength,
    int sites,
    TransferMode transfers) {
  /** Where the workers make their sends and receives. */
  public enum TransferMode {
    /** The members make both halves of each pair between the same two rounds. */
    BETWEEN_ROUNDS,
    /**
     * All ranks do so, but a worker leaves out its second transfer if the first fails. Every loss
     * and join then leaves some halves without a partner.
     */
    UNTIL_FAILURE,
    /** A round lies between each send and its receive, which only a fixed group supports. */
    ACROSS_ROUNDS,
    NONE
  }

  /** The collectives from whose outputs a worker can compute the sum of all inputs. */
  public enum SumCollective {
    ALL_REDUCE,
    REDUCE_SCATTER,
    ALL_GATHER,
    ALL_TO_ALL
  }

  /** The settings under which local updates drop nothing, so that every gradient can be traced. */
  private static final String LOSSLESS = "decay=1,bound=off,rate=1,keep=1,warmup=0";

  /**
   * Covers gathered frames, frames sent through the dense exchange, no compression, and each kind
   * of chunked codec.
   */
  private static final List<String> SPECS =
      List.of(
          "topk:density=0.008,bits=32",
          "local:density=0.008,bits=32,exchange=gather," + LOSSLESS,
          "topk:density=0.008,bits=32,warmup=5",
          "none",
          "topk:density=0.008,bits=32,exchange=owners",
          "local:density=0.008,bits=32,exchange=owners," + LOSSLESS,
          "int2:block=64,exchange=owners",
          "powersgd:rank=1");

  /**
   * A length at which five members probe their links. Random delays make the measured bandwidths
   * differ.
   */
  private static final int PROBED_LENGTH = 330_000;

  static SimWorkerCallMix draw(int workers, SplittableRandom random) {
    String spec = SimScenario.oneOf(SPECS, random);
    int sumsEvery = random.nextBoolean() ? 2 + random.nextInt(3) : Integer.MAX_VALUE;
    SumCollective sum =
        SumCollective.values()[Math.max(0, random.nextInt(-1, SumCollective.values().length))];
    boolean dense = random.nextInt(3) > 0;
    int sumLength =
        switch (random.nextInt(40)) {
          // A tensor of this length is reduced through owners, in several chunks.
          case 0 -> 50_000;
          case 1 -> dense && sum == SumCollective.ALL_REDUCE && sumsEvery == 2 ? PROBED_LENGTH : 16;
          default -> 16;
        };
    return new SimWorkerCallMix(
        spec,
        LostGradientChecker.gradientLength(workers),
        !spec.startsWith("local") && random.nextInt(4) == 0,
        sumsEvery,
        sum,
        random.nextInt(3) == 0,
        dense ? "none" : "lz4:exchange=owners",
        sumLength,
        random.nextInt(4) == 0 ? 2 : 0,
        TransferMode.values()[Math.min(random.nextInt(6), TransferMode.values().length - 1)]);
  }

  boolean isLocal() {
    return spec.startsWith("local");
  }

  public boolean hasSums() {
    return sumsEvery < Integer.MAX_VALUE;
  }

  boolean isSumRound(long round) {
    return round % sumsEvery == sumsEvery - 1;
  }

  String siteOf(int rank) {
    return sites == 0 ? "" : "site" + rank % sites;
  }

  /** Whether a result can contain more than was contributed, which a later result then corrects. */
  boolean canOvershoot() {
    return !(spec.equals("none") || spec.startsWith("topk") || isLocal());
  }

  /** Whether one worker's residual can contain part of another worker's gradient. */
  boolean mixesResiduals() {
    return sites > 0 || spec.contains("owners") || canOvershoot();
  }
}
