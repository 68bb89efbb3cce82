package io.gradwire.training.internal;

import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.group.Reducer;
import io.gradwire.training.ReplicaOptions;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Gives every rank the leader's weights, optimizer state and counts. Only what differs is sent. */
final class EqualStart {
  private static final Logger LOG = LoggerFactory.getLogger(EqualStart.class);
  private static final int HASH_BYTES = 32;
  private static final int COUNTS_AT = 2 * HASH_BYTES;
  private static final int NOTE_BYTES = COUNTS_AT + 2 * Long.BYTES;

  private EqualStart() {}

  static void run(Member world, Learner learner, ReplicaOptions options) {
    String remedy = "configure every rank alike";
    Call call =
        Reducer.describe(learner.layout(), Call.of("attach"))
            .with(learner.weights())
            .with("the compression " + options.compression(), remedy)
            .with(options.batchesPerRound() + " batches a round", remedy);
    for (String fact : learner.describeOptimizer()) {
      call = call.with(fact, remedy);
    }
    ByteBuffer note = ByteBuffer.allocate(NOTE_BYTES);
    note.put(Digests.sha256(learner.weights())).put(Digests.sha256(learner.optimizerState()));
    note.putLong(learner.counts().step()).putLong(learner.counts().epoch());
    List<byte[]> notes =
        world.gather(call, note.array()).stream()
            .map(bytes -> Arrays.copyOf(bytes, NOTE_BYTES))
            .toList();

    int leader = world.view().members().get(0);
    if (differ(notes, 0)) {
      LOG.info("The ranks start from different weights, so all take those of rank {}", leader);
      world.broadcast(learner.weights(), leader);
    }
    if (differ(notes, HASH_BYTES)) {
      world.broadcast(learner.optimizerState(), leader);
    }
    ByteBuffer counts = ByteBuffer.wrap(notes.get(0)).position(COUNTS_AT);
    learner.setCounts(new Learner.Counts(counts.getLong(), counts.getLong()));
  }

  private static boolean differ(List<byte[]> notes, int at) {
    return notes.stream().map(note -> ByteBuffer.wrap(note, at, HASH_BYTES)).distinct().count() > 1;
  }
}
