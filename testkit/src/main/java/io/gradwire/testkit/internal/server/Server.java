package io.gradwire.testkit.internal.server;

import io.gradwire.server.internal.serve.Limits;
import io.gradwire.server.internal.serve.Service;
import io.gradwire.server.internal.store.Spool;
import io.gradwire.testkit.internal.world.Host;
import java.nio.file.Path;
import java.util.function.Consumer;

/** One incarnation of a simulated server, from its recovery from disk to its death. */
final class Server implements Host.Program {
  final Host host;
  private final Service service;
  private final Consumer<Server> onDeath;

  Server(Host host, Scenario scenario, Disk disk, Consumer<Server> onDeath) {
    this.host = host;
    this.onDeath = onDeath;
    service =
        new Service(
            host,
            new Limits(
                1, Long.MAX_VALUE, Integer.MAX_VALUE, scenario.rows(), Scenario.PEER_TIMEOUT_NS),
            disk.mount(host),
            // With this memory budget the pool never creates a file.
            new Spool(Long.MAX_VALUE / 2, 0, Path.of("")),
            Scenario.KERNELS);
    host.fabric.listen(scenario.address(host.machine), host, service);
    host.start(this);
  }

  @Override
  public void react() {
    service.react();
  }

  @Override
  public void tick() {
    service.tick();
  }

  @Override
  public void died() {
    onDeath.accept(this);
  }
}
