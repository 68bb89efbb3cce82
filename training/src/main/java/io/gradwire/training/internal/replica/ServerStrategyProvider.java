package io.gradwire.training.internal.replica;

import io.gradwire.internal.group.WorkerContext;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ReplicaDriver;
import io.gradwire.training.internal.modelstate.ModelState;
import java.util.ServiceLoader;

/** Opens the strategies that train through parameter servers. The servers' module provides it. */
public interface ServerStrategyProvider {
  /** See {@link ReplicaDriver#effectiveOptions}. */
  ReplicaOptions effectiveOptions(WorkerContext worker, ReplicaOptions options);

  /** Opens the strategy that {@code GRADWIRE_CONSISTENCY} names. */
  SyncStrategy open(WorkerContext worker, ModelState model);

  static ServerStrategyProvider load() {
    return ServiceLoader.load(
            ServerStrategyProvider.class, ServerStrategyProvider.class.getClassLoader())
        .findFirst()
        .orElseThrow(
            () ->
                new IllegalArgumentException(
                    "GRADWIRE_SERVERS is set, but the servers' client is missing; add"
                        + " io.gradwire:gradwire-parameter-server to the class path"));
  }
}
