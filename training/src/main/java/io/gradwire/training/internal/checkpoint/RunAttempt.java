package io.gradwire.training.internal.checkpoint;

/**
 * One stretch of a training run, from its start or a resume until its workers stop.
 *
 * @param run is odd and random when training starts afresh, and kept by every resume. It is even
 *     for a run that began with files which name none.
 * @param number is 1 at the start, and higher after each resume
 * @param nonce is random, and tells apart two attempts that went on from one checkpoint
 */
public record RunAttempt(int run, int number, int nonce) {
  /** Of the files of the first release, which do not say who wrote them. */
  public static final RunAttempt UNKNOWN = new RunAttempt(0, 0, 0);

  public boolean isKnown() {
    return number > 0;
  }

  /** Whether the run began with files which name none. */
  public boolean beganUnnamed() {
    return run % 2 == 0;
  }

  /** Files that name no run may be the beginning of any run that began with such files. */
  public boolean mayShareRun(RunAttempt other) {
    return (isKnown() && other.isKnown())
        ? run == other.run
        : beganUnnamed() && other.beganUnnamed();
  }
}
