package io.gradwire.cli.service;

import io.gradwire.cli.common.MetricsOptions;
import io.gradwire.cli.process.LocalPorts;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.metrics.internal.MetricsServer;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import java.io.UncheckedIOException;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Spec;

/** The command {@code gradwire relay}. */
@Command(
    name = "relay",
    sortOptions = false,
    description = {
      "Forward the encrypted traffic of workers that cannot dial each other.",
      "By default it listens on port 29700 of every interface."
    })
public final class RelayCommand implements Callable<Integer> {
  private static final int DEFAULT_PORT = 29_700;

  @Spec CommandSpec spec;
  @Mixin ListenOptions listen;
  @Mixin MetricsOptions metrics;

  @Override
  public Integer call() throws InterruptedException {
    HostPort listenAt = listen.hostPort(() -> new HostPort("", DEFAULT_PORT));
    try (NettyTransport transport =
            new NettyTransport(
                WorkerSettings.readForService(System.getenv(), Map.of()), ChannelProvider.tcp());
        MetricsServer metricsServer =
            metrics.serve(transport::bytesSent, transport::bytesReceived)) {
      int port = transport.serveAsRelay(ListenOptions.resolve(listenAt)).getPort();
      spec.commandLine()
          .getOut()
          .println("The relay listens on " + listenAt.withDefaults("0.0.0.0", port));
      // A relay has no state to save, so it runs until a signal kills it.
      new CountDownLatch(1).await();
      return 0;
    } catch (UncheckedIOException e) {
      throw LocalPorts.withRemedy(e);
    }
  }
}
