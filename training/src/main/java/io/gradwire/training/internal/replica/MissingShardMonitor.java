package io.gradwire.training.internal.replica;

import io.gradwire.Round;
import java.util.List;
import java.util.stream.IntStream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Tells a program whose workers keep their own data which shards nobody is training on. */
final class MissingShardMonitor {
  private static final Logger LOG = LoggerFactory.getLogger(MissingShardMonitor.class);

  private final int worldSize;
  private List<Integer> missing = List.of();

  MissingShardMonitor(int worldSize) {
    this.worldSize = worldSize;
  }

  List<Integer> missing() {
    return missing;
  }

  /** Logs each change. The round must be one of the whole group. */
  void onRound(Round round, long step) {
    List<Integer> now =
        round.contributors().size() + round.leftOut().size() == worldSize
            ? List.of()
            : IntStream.range(0, worldSize)
                .filter(rank -> !round.contributors().contains(rank))
                .filter(rank -> !round.leftOut().containsKey(rank))
                .boxed()
                .toList();
    if (now.isEmpty() && !missing.isEmpty()) {
      LOG.info("Every shard has a worker again at step {}", step);
    } else if (!now.equals(missing)) {
      LOG.warn(
          "The shards {} have no worker at step {}, so the group skips their data until workers"
              + " join for them",
          now,
          step);
    }
    missing = now;
  }
}
