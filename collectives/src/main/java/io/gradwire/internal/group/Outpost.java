package io.gradwire.internal.group;

import io.gradwire.Communicator;
import io.gradwire.GradientReducer;
import io.gradwire.View;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.internal.call.Caller;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.watch.Audience;
import io.gradwire.internal.watch.Watch;
import io.gradwire.transport.internal.netty.Medium;
import io.gradwire.transport.internal.netty.NettyTransport;
import java.time.Duration;
import java.util.List;
import java.util.stream.IntStream;

/** The communicator of a worker that connects only to parameter servers. It has a rank but no peers, so collective calls throw. */
public final class Outpost extends Calls implements Communicator {
  private final Gateway gateway;
  private final Caller caller;
  private final View view;

  public static Outpost open(Settings settings, Medium medium) {
    return Gateway.watched(settings, audience -> new Outpost(settings, medium, audience));
  }

  private Outpost(Settings settings, Medium medium, Audience audience) {
    int rank = settings.rank();
    caller = Caller.of(rank, settings.size(), settings.kernels().open());
    gateway =
        new Gateway(
            settings,
            rank,
            new Watch(audience),
            null,
            () -> new NettyTransport(settings.transport(), medium),
            () -> {});
    MemberView all =
        MemberView.of(1, IntStream.range(0, settings.size()).boxed().toList(), rank, false);
    view = rank == 0 ? all.leading() : all;
  }

  static IllegalStateException refusal() {
    return new IllegalStateException(
        "this worker dials only its parameter servers, so it cannot make collective calls; for those, set MASTER_ADDR and MASTER_PORT as well");
  }

  Gateway gateway() {
    return gateway;
  }

  @Override
  Member world() {
    throw refusal();
  }

  @Override
  public Caller caller() {
    return caller;
  }

  @Override
  Caller shipper() {
    return caller;
  }

  @Override
  public View view() {
    return view;
  }

  @Override
  public void barrier() {
    throw refusal();
  }

  @Override
  public GradientReducer reducer(String name, Layout layout, Compression compression) {
    throw refusal();
  }

  @Override
  public Communicator group(String name, List<Integer> ranks) {
    throw refusal();
  }

  @Override
  public long bytesSent() {
    return gateway.ownBytesSent();
  }

  /** Always returns false: the other workers continue, but none takes over this worker's residuals. */
  @Override
  public boolean leave(Duration deadline) {
    gateway.close();
    return false;
  }

  @Override
  public void close() {
    gateway.close();
    caller.coder().kernels().close();
    gateway.watch().audience().close();
  }
}
