package io.gradwire.training.internal.checkpoint;

/**
 * One stretch of a training run, from its start or a resume until its workers stop.
 *
 * @param run is drawn when training starts afresh, and kept by every resume. It is 0 for a run that
 *     began with files which name none.
 * @param number is 1 at the start, and higher after each resume
 * @param nonce is random, and tells apart two attempts that went on from one checkpoint
 */
public record Attempt(int run, int number, int nonce) {
  /** Of the files of the first release, which do not say who wrote them. */
  public static final Attempt UNKNOWN = new Attempt(0, 0, 0);

  public boolean isKnown() {
    return number > 0;
  }
}
