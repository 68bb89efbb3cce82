package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.state.CodecState;
import io.gradwire.compress.internal.kernel.SparseVector;
import java.util.Arrays;

/**
 * Detects that a worker's data differs from the group's. Such a worker keeps sending changes of the
 * same weights in the same direction, which the others cancel.
 *
 * <p>For a sample of the weights, it sums what the worker has sent minus the group's mean, over
 * windows of exchanges. It compares each window with the last but one, since momentum makes
 * neighbouring windows alike. Their <i>agreement</i> is Σab / Σ|ab|, less two standard errors.
 * Workers with like data stay below 0.1, and workers with different classes reach 0.3 to 0.9. A
 * cumulative sum of the agreement above an allowance decides. The verdict stands until that sum is
 * back at zero.
 */
final class WorkerDriftDetector implements CodecState {
  private static final String ENTRY = "codec/drift";
  private static final String EXCHANGES = "codec/drift-exchanges";

  private static final int WINDOWS = 3;
  private static final int MAX_SAMPLES = 1 << 16;
  private static final double ALLOWANCE = 0.1;
  private static final double DECISIVE_EVIDENCE = 0.3;
  private static final double MAX_EVIDENCE = 2;

  /** Multiplying by an odd number permutes the indexes below a power of two. */
  private static final long SHUFFLE = 0x9E3779B97F4A7C15L;

  private final long indexMask;
  private final int samples;
  private final int windowExchanges;

  /** The windows in turn, then the evidence, and then 1 if the worker has drifted. */
  private float[] state;

  /** The position within the cycle of the windows. */
  private int exchanges;

  WorkerDriftDetector(long length, int windowExchanges) {
    this.windowExchanges = windowExchanges;
    indexMask = Long.highestOneBit(2 * length - 1) - 1;
    samples = (int) Math.min(MAX_SAMPLES, indexMask + 1);
    state = new float[WINDOWS * samples + 2];
  }

  boolean hasDrifted() {
    return state[WINDOWS * samples + 1] > 0;
  }

  private int windowStart(int windowsAhead) {
    return (exchanges / windowExchanges + windowsAhead) % WINDOWS * samples;
  }

  /** Adds a multiple of some entries to this exchange's difference. */
  void add(float factor, SparseVector entries) {
    int window = windowStart(0);
    for (int i = 0; i < entries.size(); i++) {
      long sample = entries.index(i) * SHUFFLE & indexMask;
      if (sample < samples) {
        state[window + (int) sample] += factor * entries.value(i);
      }
    }
  }

  void endExchange() {
    if ((exchanges + 1) % windowExchanges == 0) {
      int oldest = windowStart(1);
      double evidence = state[WINDOWS * samples] + agreement(windowStart(0), oldest) - ALLOWANCE;
      boolean drifted = evidence >= DECISIVE_EVIDENCE || (hasDrifted() && evidence > 0);
      state[WINDOWS * samples] = evidence > 0 ? (float) Math.min(MAX_EVIDENCE, evidence) : 0;
      state[WINDOWS * samples + 1] = drifted ? 1 : 0;
      Arrays.fill(state, oldest, oldest + samples, 0);
    }
    exchanges = (exchanges + 1) % (WINDOWS * windowExchanges);
  }

  /** NaN if no weight has changed in both windows. */
  private double agreement(int first, int second) {
    double sum = 0;
    double magnitudes = 0;
    double squares = 0;
    for (int i = 0; i < samples; i++) {
      double product = (double) state[first + i] * state[second + i];
      sum += product;
      magnitudes += Math.abs(product);
      squares += product * product;
    }
    return (sum - 2 * Math.sqrt(squares)) / magnitudes;
  }

  @Override
  public void save(CheckpointWriter out) {
    out.put(ENTRY, Tensor.wrap(state)).put(EXCHANGES, exchanges);
  }

  @Override
  public long maxStateBytes() {
    return CheckpointWriter.entryBytes(ENTRY, (long) Float.BYTES * state.length)
        + CheckpointWriter.entryBytes(EXCHANGES, Long.BYTES);
  }

  /** A worker that takes over several states takes this from the last. */
  @Override
  public Runnable prepareAbsorb(CheckpointEntryReader in, float scale) {
    // Other rules leave another number of weights to top-k, and detection then starts again.
    if (!in.has(ENTRY) || in.length(ENTRY, DataType.FLOAT32) != state.length) {
      return () -> {};
    }
    float[] saved = new float[state.length];
    in.read(ENTRY, Tensor.wrap(saved));
    return replaceWith(saved, Math.floorMod(in.number(EXCHANGES), WINDOWS * windowExchanges));
  }

  @Override
  public Runnable reset() {
    Runnable undo = replaceWith(state, exchanges);
    replaceWith(new float[state.length], 0).run();
    return undo;
  }

  private Runnable replaceWith(float[] nextState, int nextExchanges) {
    return () -> {
      state = nextState;
      exchanges = nextExchanges;
    };
  }
}
