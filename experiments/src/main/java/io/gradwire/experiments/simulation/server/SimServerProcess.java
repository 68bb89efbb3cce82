package io.gradwire.experiments.simulation.server;

import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.server.internal.handler.ServerLimits;
import io.gradwire.server.internal.handler.ServerProtocol;
import io.gradwire.server.internal.store.RequestBodyPool;
import java.nio.file.Path;
import java.util.function.Consumer;

/** One incarnation of a simulated server, from its recovery from disk to its death. */
final class SimServerProcess implements SimProcess.Program {
  final SimProcess process;
  private final ServerProtocol protocol;
  private final Consumer<SimServerProcess> onDeath;

  SimServerProcess(
      SimProcess process,
      ServerScenario scenario,
      SimServerDisk disk,
      Consumer<SimServerProcess> onDeath) {
    this.process = process;
    this.onDeath = onDeath;
    protocol =
        new ServerProtocol(
            process,
            new ServerLimits(
                1,
                Long.MAX_VALUE,
                Integer.MAX_VALUE,
                scenario.maxClientRows(),
                ServerScenario.PEER_TIMEOUT_NS),
            disk.mount(process),
            // With this memory budget the pool never creates a file.
            new RequestBodyPool(Long.MAX_VALUE / 2, 0, Path.of("")),
            ServerScenario.KERNELS);
    process.network.listen(scenario.address(process.machine), process, protocol);
    process.start(this);
  }

  @Override
  public void processEvents() {
    protocol.react();
  }

  @Override
  public void tick() {
    protocol.tick();
  }

  @Override
  public void onKilled() {
    onDeath.accept(this);
  }
}
