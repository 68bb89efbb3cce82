package io.gradwire.training.internal;

import io.gradwire.compress.CheckpointException;
import io.gradwire.training.adapter.ReplicaDriver;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Optional;

/** What all kinds of replica offer inside gradwire. */
public interface DefaultReplica extends ReplicaDriver {

  /**
   * How long the steps have waited for background exchanges. Empty if exchanges do not overlap
   * steps.
   */
  default Optional<Duration> timeWaited() {
    return Optional.empty();
  }

  /** See {@link GroupCheckpointer#load}. */
  boolean load(Path folder, boolean resumes);

  @Override
  default boolean resume(Path folder) {
    return load(folder, true);
  }

  @Override
  default void restore(Path folder) {
    if (!load(folder, false)) {
      throw noCheckpoint(folder);
    }
  }

  static CheckpointException noCheckpoint(Path folder) {
    return new CheckpointException(
        folder
            + " holds no checkpoint on any rank; give the folder that save() wrote to, or call"
            + " resume() to start afresh without one");
  }
}
