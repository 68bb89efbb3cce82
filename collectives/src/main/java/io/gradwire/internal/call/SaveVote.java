package io.gradwire.internal.call;

/**
 * Tells a worker whether all members have written a checkpoint, at no cost in round trips: each
 * says so with one bit of its next round.
 */
public interface SaveVote {
  /** For a reducer whose state is in no folder of checkpoints. */
  SaveVote NONE =
      new SaveVote() {
        @Override
        public boolean cast() {
          return false;
        }

        @Override
        public void counted(int savers, int others) {}
      };

  /** A round begins. Returns whether this worker has saved since its last one, with no failure. */
  boolean cast();

  /**
   * That round has finished. Neither count has the workers that were lost or have joined since the
   * round before, of which nothing is known.
   *
   * @param others the members that had not saved
   */
  void counted(int savers, int others);
}
