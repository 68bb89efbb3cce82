package io.gradwire.training.internal.checkpoint;

import java.util.Locale;

/**
 * One stretch of a training run, from its start or a resume until its workers stop. <i>Legacy
 * files</i> are the checkpoints of the first release, whose names identify no run.
 *
 * @param run identifies the run, and is kept by every resume. It is random and odd when training
 *     starts afresh, and even for a run that began from legacy files.
 * @param number 1 at the start, and higher after each resume
 * @param nonce a random number that distinguishes two attempts that resumed from the same
 *     checkpoint
 */
public record RunAttempt(int run, int number, int nonce) {
  /** The attempt of legacy files, which do not record who wrote them. */
  public static final RunAttempt UNKNOWN = new RunAttempt(0, 0, 0);

  /** How file names identify this attempt. */
  String label() {
    return String.format(Locale.ROOT, "run-%08x-%d-%08x", run, number, nonce);
  }

  public boolean isKnown() {
    return number > 0;
  }

  public boolean beganFromLegacyFiles() {
    return run % 2 == 0;
  }

  /**
   * Whether both attempts may belong to one run. Legacy files may belong to any run that began from
   * legacy files.
   */
  public boolean mayShareRun(RunAttempt other) {
    return (isKnown() && other.isKnown())
        ? run == other.run
        : beganFromLegacyFiles() && other.beganFromLegacyFiles();
  }
}
