package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Ending;
import io.netty.channel.Channel;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import java.util.function.Consumer;

/** Connects to whichever address of a host answers first, like Happy Eyeballs (RFC 8305). Addresses are tried in the resolver's order, each when the previous attempt has failed or has had a head start. It runs on the transport's thread. */
@SuppressWarnings("FutureReturnValueIgnored") // A close has no result to wait for.
final class AddressRace {
  private static final long HEAD_START_NS = TimeUnit.MILLISECONDS.toNanos(250);

  /** How long to wait for unresponsive addresses once another has refused. The host is then probably still starting, and the caller's retry should not have to wait for a connect timeout. */
  private static final long AFTER_REFUSAL_NS = TimeUnit.SECONDS.toNanos(2);

  private final NettyTransport transport;
  private final List<InetSocketAddress> addresses;
  private final Consumer<Wire> connected;
  private final BiConsumer<Ending, String> failed;
  private final List<Channel> sockets = new ArrayList<>();
  private int started;
  private int failures;
  private boolean over;

  /** The most informative failure so far. */
  private Ending ending = Ending.INCOMPATIBLE;

  private String reason = "";

  AddressRace(
      NettyTransport transport,
      List<InetSocketAddress> addresses,
      Consumer<Wire> connected,
      BiConsumer<Ending, String> failed) {
    this.transport = transport;
    this.addresses = addresses;
    this.connected = connected;
    this.failed = failed;
  }

  void start() {
    attempt(0);
  }

  private void attempt(int index) {
    if (over || index != started || index == addresses.size()) {
      return;
    }
    started++;
    Channel socket =
        transport.dialler().connect(addresses.get(index), new byte[0], "", this::won, this::lost);
    if (socket != null && !over) {
      sockets.add(socket);
    }
    if (index + 1 < addresses.size()) {
      transport.schedule(HEAD_START_NS, () -> attempt(index + 1));
    }
  }

  private void won(Wire wire) {
    if (over) {
      wire.channel.close();
      return;
    }
    sockets.remove(wire.channel);
    end();
    connected.accept(wire);
  }

  private void lost(Ending how, String why) {
    boolean firstRefusal = how == Ending.REFUSED && ending != Ending.REFUSED;
    // An address that the security settings forbid is reported only if all addresses are forbidden.
    if (firstRefusal || ending == Ending.INCOMPATIBLE) {
      ending = how;
      reason = why;
    }
    if (++failures == addresses.size()) {
      giveUp();
      return;
    }
    if (firstRefusal) {
      long untilLastStartNs = (addresses.size() - started) * HEAD_START_NS;
      transport.schedule(untilLastStartNs + AFTER_REFUSAL_NS, this::giveUp);
    }
    attempt(started);
  }

  private void giveUp() {
    if (!over) {
      end();
      failed.accept(ending, reason);
    }
  }

  private void end() {
    over = true;
    sockets.forEach(Channel::close);
  }
}
