package io.gradwire.training.internal.job;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.training.DataAssignment;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.adapter.ReplicaDriver;
import io.gradwire.training.adapter.TrainingLoop;
import java.io.IOException;
import java.nio.file.Path;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** See {@link TrainingLoop#of}. */
public final class AdapterTrainingLoop implements TrainingLoop {
  private final ModelAdapter adapter;
  private final Consumer<long[]> backward;
  private final Exporter exporter;
  private @Nullable ReplicaDriver replica;

  public AdapterTrainingLoop(ModelAdapter adapter, Consumer<long[]> backward, Exporter exporter) {
    this.adapter = requireNonNull(adapter, "adapter");
    this.backward = requireNonNull(backward, "backward");
    this.exporter = requireNonNull(exporter, "exporter");
  }

  @Override
  public Replica open(Communicator world, ReplicaOptions options) {
    replica = ReplicaDriver.open(world, adapter, options);
    return replica;
  }

  @Override
  public void trainEpoch(DataAssignment data) {
    for (long[] batch : data) {
      backward.accept(batch);
      requireNonNull(replica).onBatch(batch.length);
    }
  }

  @Override
  public void export(Path folder) throws IOException {
    exporter.export(folder);
  }
}
