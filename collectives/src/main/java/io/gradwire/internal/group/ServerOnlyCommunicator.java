package io.gradwire.internal.group;

import io.gradwire.Communicator;
import io.gradwire.GradientReducer;
import io.gradwire.Round;
import io.gradwire.View;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.internal.call.CallContext;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.telemetry.GroupTelemetry;
import io.gradwire.internal.telemetry.TelemetryDispatcher;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import java.time.Duration;
import java.util.List;
import java.util.stream.IntStream;

/**
 * The communicator of a worker that connects only to parameter servers. It has a rank but no peers,
 * so collective calls throw.
 */
public final class ServerOnlyCommunicator extends GroupCollectives implements Communicator {
  private final WorkerContext workerContext;

  private final View view;

  public static ServerOnlyCommunicator open(
      WorkerSettings settings, ChannelProvider channelProvider) {
    return WorkerContext.createObserved(
        settings,
        observers ->
            new ServerOnlyCommunicator(
                settings,
                CallContext.uncompressed(
                    settings.rank(), settings.size(), settings.kernels().open()),
                channelProvider,
                observers));
  }

  private ServerOnlyCommunicator(
      WorkerSettings settings,
      CallContext context,
      ChannelProvider channelProvider,
      TelemetryDispatcher observers) {
    super(null, context, context);
    int rank = settings.rank();
    workerContext =
        new WorkerContext(
            settings,
            rank,
            new GroupTelemetry(observers),
            null,
            () -> new NettyTransport(settings.transport(), channelProvider),
            () -> {},
            null);
    DefaultView all =
        DefaultView.of(1, IntStream.range(0, settings.size()).boxed().toList(), rank, false);
    view = rank == 0 ? all.asLeader() : all;
  }

  static IllegalStateException noGroupError() {
    return new IllegalStateException(
        "this worker dials only its parameter servers, so it cannot make collective calls; for"
            + " those, set MASTER_ADDR and MASTER_PORT as well");
  }

  WorkerContext workerContext() {
    return workerContext;
  }

  @Override
  public View view() {
    return view;
  }

  @Override
  public void barrier() {
    throw noGroupError();
  }

  @Override
  public Round joinPoint() {
    throw noGroupError();
  }

  @Override
  public GradientReducer reducer(String name, Layout layout, Compression compression) {
    throw noGroupError();
  }

  @Override
  public Communicator group(String name, List<Integer> ranks) {
    throw noGroupError();
  }

  @Override
  public long bytesSent() {
    return workerContext.ownBytesSent();
  }

  /**
   * Always returns false: the other workers continue, but none takes over this worker's residuals.
   */
  @Override
  public boolean leave(Duration deadline) {
    workerContext.close();
    return false;
  }

  @Override
  public void close() {
    workerContext.close();
    context().chunkReducer().kernels().close();
    workerContext.telemetry().observers().close();
  }
}
