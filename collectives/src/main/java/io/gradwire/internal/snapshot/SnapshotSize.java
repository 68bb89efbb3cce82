package io.gradwire.internal.snapshot;

/** The bytes of a state's shared tensors and of its own ones. See {@link SnapshotStateAccessor}. */
public record SnapshotSize(long sharedBytes, long ownBytes) {
  public static final SnapshotSize EMPTY = new SnapshotSize(0, 0);

  public long totalBytes() {
    return sharedBytes + ownBytes;
  }

  /** Returns about how many bytes each extra donor sends. The lead donor sends the rest. */
  public long sliceBytes(int donors) {
    return Math.min(totalBytes() / donors, sharedBytes / Math.max(1, donors - 1));
  }
}
