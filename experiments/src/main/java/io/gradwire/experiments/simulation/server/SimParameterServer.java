package io.gradwire.experiments.simulation.server;

import io.gradwire.experiments.simulation.world.SimNetwork;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.server.internal.handler.ServerLimits;
import io.gradwire.server.internal.handler.ServerStateMachine;
import io.gradwire.server.internal.store.RequestBodyPool;
import java.nio.file.Path;
import java.util.function.Consumer;

/** One incarnation of a simulated server, from its recovery from disk to its death. */
record SimParameterServer(ServerStateMachine protocol, Runnable onDeath)
    implements SimProcess.Program {
  static SimProcess start(
      SimNetwork network,
      int index,
      ServerScenario scenario,
      SimServerDisk disk,
      Consumer<SimProcess> onDeath) {
    SimProcess process = new SimProcess(network, index, ServerStateMachine.TICK_NS);
    ServerStateMachine protocol =
        new ServerStateMachine(
            process,
            new ServerLimits(
                1,
                Long.MAX_VALUE,
                Integer.MAX_VALUE,
                scenario.maxClientRows(),
                SimNetwork.PEER_TIMEOUT_NS),
            disk.mount(process),
            // With this memory budget the pool never creates a file.
            new RequestBodyPool(Long.MAX_VALUE / 2, 0, Path.of("")),
            ServerScenario.KERNELS);
    network.listen(scenario.address(index), process, protocol);
    process.start(new SimParameterServer(protocol, () -> onDeath.accept(process)));
    return process;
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
    onDeath.run();
  }
}
