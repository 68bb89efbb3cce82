package io.gradwire.internal.telemetry;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.function.LongSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Keeps one worker's step, epoch and rate of samples, for the metrics and the coordinator's status.
 * A worker with several models reports the first one that trains, until that one closes. Any thread
 * may use it.
 */
public final class TrainingMeter {
  /** The rate covers the batches of this long, and at least the last one. */
  private static final long WINDOW_NS = 10_000_000_000L;

  private static final long MARK_INTERVAL_NS = 1_000_000_000;

  /** The rate is 0 after a window with no batch, unless the last took over a third of that. */
  private static final int STALLED_AFTER_BATCHES = 3;

  /** The total of samples when a batch ended. */
  private record Mark(long timeNs, double samples) {}

  private final LongSupplier clockNs;
  private final Deque<Mark> marks = new ArrayDeque<>();
  private @Nullable ModelReporter trainingModel;
  private long step = TrainingProgress.UNKNOWN;
  private long epoch = TrainingProgress.UNKNOWN;
  private double samples;
  private long lastBatchEndNs;
  private long lastBatchNs;

  TrainingMeter(LongSupplier clockNs) {
    this.clockNs = clockNs;
  }

  /** Returns the reporter for a model that has just been opened. */
  public ModelReporter newReporter() {
    return new ModelReporter();
  }

  /** Reports one model's progress to the meter. */
  public final class ModelReporter implements AutoCloseable {
    private boolean countsSamples = true;

    private ModelReporter() {}

    /** For a model whose samples another worker counts, such as a later stage of a pipeline. */
    public void ignoreSamples() {
      countsSamples = false;
    }

    /** Reports the model's position after an epoch, a load or a join. */
    public void onPosition(long modelStep, long modelEpoch) {
      synchronized (TrainingMeter.this) {
        if (trainingModel == null || trainingModel == this) {
          step = modelStep;
          epoch = modelEpoch;
        }
      }
    }

    /** Reports a batch that has just ended, and the model's position after it. */
    public void onBatch(double batchSamples, long modelStep, long modelEpoch) {
      synchronized (TrainingMeter.this) {
        if (trainingModel == null) {
          trainingModel = this;
        }
        onPosition(modelStep, modelEpoch);
        if (trainingModel == this && countsSamples) {
          count(batchSamples);
        }
      }
    }

    /** Keeps the last position on show, and lets another model report. */
    @Override
    public void close() {
      synchronized (TrainingMeter.this) {
        if (trainingModel == this) {
          trainingModel = null;
          marks.clear();
        }
      }
    }
  }

  private void count(double batchSamples) {
    long nowNs = clockNs.getAsLong();
    samples = Math.min(samples + batchSamples, Float.MAX_VALUE);
    lastBatchNs = marks.isEmpty() ? 0 : nowNs - lastBatchEndNs;
    lastBatchEndNs = nowNs;
    while (marks.size() > 1 && nowNs - marks.getFirst().timeNs > WINDOW_NS) {
      marks.removeFirst();
    }
    if (marks.isEmpty() || nowNs - marks.getLast().timeNs >= MARK_INTERVAL_NS) {
      marks.addLast(new Mark(nowNs, samples));
    }
  }

  /** The samples that this worker has trained on since it started. */
  public synchronized double samples() {
    return samples;
  }

  public synchronized TrainingProgress progress() {
    return new TrainingProgress(step, epoch, samplesPerSecond());
  }

  /**
   * Measures between the ends of batches, so that long batches do not make the rate swing. The time
   * by which the next batch is overdue counts too, so that a stall shows before it ends.
   */
  private double samplesPerSecond() {
    Mark first = marks.peekFirst();
    long idleNs = clockNs.getAsLong() - lastBatchEndNs;
    if (first == null || idleNs > Math.max(WINDOW_NS, STALLED_AFTER_BATCHES * lastBatchNs)) {
      return 0;
    }
    long spanNs = lastBatchEndNs - first.timeNs + Math.max(0, idleNs - lastBatchNs);
    return spanNs == 0 ? 0 : (samples - first.samples) * 1e9 / (double) spanNs;
  }
}
