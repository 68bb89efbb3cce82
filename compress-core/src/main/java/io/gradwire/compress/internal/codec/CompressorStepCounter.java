package io.gradwire.compress.internal.codec;

import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.state.CodecState;

/** The number of steps that a compressor has run. It sets the warm-up, and seeds the rounding. */
public final class CompressorStepCounter implements CodecState {
  private static final String ENTRY = "codec/steps";

  /** Low enough that a restored step count cannot overflow. */
  private static final long MAX_STEPS = Long.MAX_VALUE / 2;

  private long count;

  long count() {
    return count;
  }

  void increment() {
    count++;
  }

  @Override
  public void save(CheckpointWriter out) {
    out.put(ENTRY, count);
  }

  @Override
  public long maxStateBytes() {
    return CheckpointWriter.entryBytes(ENTRY, Long.BYTES);
  }

  @Override
  public Runnable prepareAbsorb(CheckpointEntryReader in, float scale) {
    long saved = in.number(ENTRY);
    if (saved < 0 || saved > MAX_STEPS) {
      throw in.error("it counts " + saved + " steps, which is impossible; use another checkpoint");
    }
    return () -> count = Math.max(count, saved);
  }

  @Override
  public Runnable reset() {
    long old = count;
    count = 0;
    return () -> count = old;
  }
}
