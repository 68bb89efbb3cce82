package io.gradwire.training.internal;

import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.group.Reducer;
import io.gradwire.training.internal.checkpoint.CheckpointFile;
import io.gradwire.training.internal.local.SharedWeights;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.SortedMap;
import java.util.function.Consumer;

/** The checkpoint contents under local updates. To a full replica's entries it adds the shared weights in fp32, the outer momentum, and the residuals. Those residuals are changes of weights, so they are stored under a prefix where no gradient reducer will load them. */
final class LocalFiles implements CheckpointState {

  private static final String PREFIX = "local/";

  private final Company company;
  private final SharedWeights weights;
  private final ModelState model;
  private final WholeFiles files;

  LocalFiles(
      Member world,
      Reducer reducer,
      SharedWeights weights,
      ModelState model,
      Accumulator accumulator) {
    this.weights = weights;
    this.model = model;
    company = Company.of(world);
    files =
        new WholeFiles(
            company,
            model,
            accumulator,
            new ReducerResiduals(world, reducer, PREFIX, weights::save),
            WholeFiles.Bond.SAME_WEIGHTS);
  }

  @Override
  public String kind() {
    return files.kind();
  }

  @Override
  public boolean write(Path file, Consumer<Contents> header) {
    return files.write(file, header);
  }

  @Override
  public void requireFit(CheckpointFile file, Checkpoint in) {
    files.requireFit(file, in);
    if (SharedWeights.isIn(in)) {
      weights.requireFit(in);
    }
  }

  @Override
  public void take(Found found) {
    files.take(found);
    weights.startFrom(model.weights());
    Checkpoint any = found.any();
    boolean saved = any != null && SharedWeights.isIn(any);
    if (any != null && saved) {
      weights.load(any);
    }
    byte[] hash = Digests.sha256(weights.state());
    byte[] own = ByteBuffer.allocate(1 + hash.length).put((byte) (saved ? 1 : 0)).put(hash).array();
    while (true) {
      SortedMap<Integer, byte[]> notes = company.gather(Call.of("restore"), own);
      int root =
          notes.keySet().stream()
              .filter(rank -> Arrays.compare(notes.get(rank), new byte[] {1}) > 0)
              .findFirst()
              .orElse(notes.firstKey());
      if (notes.values().stream().allMatch(note -> Arrays.equals(note, own))
          || company.broadcast(weights.state(), root)) {
        return;
      }
    }
  }
}
