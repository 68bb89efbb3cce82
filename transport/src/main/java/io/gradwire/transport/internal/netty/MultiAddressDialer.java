package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.CloseReason;
import io.netty.channel.Channel;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import java.util.function.Consumer;

/**
 * Connects to whichever address of a host answers first, like Happy Eyeballs (RFC 8305). Addresses
 * are tried in the resolver's order, each when the previous attempt has failed or has had a head
 * start. It runs on the transport's thread.
 */
@SuppressWarnings("FutureReturnValueIgnored") // A close has no result to wait for.
final class MultiAddressDialer {
  private static final long HEAD_START_NS = TimeUnit.MILLISECONDS.toNanos(250);

  /**
   * How long to wait for unresponsive addresses once another has refused. The host is then probably
   * still starting, and the caller's retry should not have to wait for a connect timeout.
   */
  private static final long WAIT_AFTER_REFUSAL_NS = TimeUnit.SECONDS.toNanos(2);

  private final TransportContext transport;
  private final List<InetSocketAddress> addresses;
  private final Consumer<MeteredSocket> onConnected;
  private final BiConsumer<CloseReason, String> onFailed;
  private final List<Channel> sockets = new ArrayList<>();
  private int started;
  private int failures;
  private boolean finished;

  /** The most informative failure so far. */
  private CloseReason closeReason = CloseReason.INCOMPATIBLE;

  private String reason = "";

  MultiAddressDialer(
      TransportContext transport,
      List<InetSocketAddress> addresses,
      Consumer<MeteredSocket> onConnected,
      BiConsumer<CloseReason, String> onFailed) {
    this.transport = transport;
    this.addresses = addresses;
    this.onConnected = onConnected;
    this.onFailed = onFailed;
  }

  void start() {
    attempt(0);
  }

  private void attempt(int index) {
    if (finished || index != started || index == addresses.size()) {
      return;
    }
    started++;
    Channel socket =
        transport.connector.connect(
            addresses.get(index), new byte[0], "", this::attemptSucceeded, this::attemptFailed);
    if (socket != null && !finished) {
      sockets.add(socket);
    }
    if (index + 1 < addresses.size()) {
      transport.schedule(HEAD_START_NS, () -> attempt(index + 1));
    }
  }

  private void attemptSucceeded(MeteredSocket socket) {
    if (finished) {
      socket.channel.close();
      return;
    }
    sockets.remove(socket.channel);
    finish();
    onConnected.accept(socket);
  }

  private void attemptFailed(CloseReason attemptCloseReason, String attemptReason) {
    boolean firstRefusal =
        attemptCloseReason == CloseReason.REFUSED && closeReason != CloseReason.REFUSED;
    // An address that the security settings forbid is reported only if all addresses are forbidden.
    if (firstRefusal || closeReason == CloseReason.INCOMPATIBLE) {
      closeReason = attemptCloseReason;
      reason = attemptReason;
    }
    if (++failures == addresses.size()) {
      giveUp();
      return;
    }
    if (firstRefusal) {
      long untilLastStartNs = (addresses.size() - started) * HEAD_START_NS;
      transport.schedule(untilLastStartNs + WAIT_AFTER_REFUSAL_NS, this::giveUp);
    }
    attempt(started);
  }

  private void giveUp() {
    if (!finished) {
      finish();
      onFailed.accept(closeReason, reason);
    }
  }

  private void finish() {
    finished = true;
    sockets.forEach(Channel::close);
  }
}
