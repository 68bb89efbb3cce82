package io.gradwire.internal.call;

/** Lets a worker learn whether all members have written a checkpoint, without an extra round trip. Each member votes with one bit in its next round. */
public interface SaveVote {
  /** For a reducer that is not part of a checkpoint folder. */
  SaveVote NONE =
      new SaveVote() {
        @Override
        public boolean cast() {
          return false;
        }

        @Override
        public void counted(int savers, int others) {}
      };

  /** Called when a round begins. Returns whether this worker has saved successfully since its last round. */
  boolean cast();

  /**
   * Called when that round has finished. Neither count includes the workers that were lost or have joined since the previous round, since nothing is known about them.
   * @param savers the members that had saved
   * @param others the members that had not
   */
  void counted(int savers, int others);
}
