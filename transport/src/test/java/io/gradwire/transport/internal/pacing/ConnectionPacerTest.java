package io.gradwire.transport.internal.pacing;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.transport.internal.FakeClock;
import java.util.Comparator;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Tests the pacer on a fluid model of one link, on which some connections are more aggressive than
 * others.
 */
class ConnectionPacerTest {
  private static final long MS = 1_000_000;

  private final FakeClock clock = new FakeClock();
  private final ConnectionPacer pacer = new ConnectionPacer(clock);
  private final List<Socket> sockets = List.of(new Socket(1), new Socket(2), new Socket(4));
  private long roundTripNs = 50 * MS;

  /** Rates are in bytes per millisecond. */
  private double linkRate = 12_500;

  private long movedNs;

  private final class Socket implements SocketControl {
    final ConnectionPacer.Flow flow = pacer.newFlow(this);
    final double greed;
    double peerRate = Double.POSITIVE_INFINITY;
    double limit = Double.POSITIVE_INFINITY;
    int limitsSet;
    boolean closed;
    long unsent;
    long delivered;
    long emptyAtNs;

    Socket(double greed) {
      this.greed = greed;
    }

    @Override
    public Stats readStats() {
      return closed ? null : new Stats(delivered, unsent, roundTripNs);
    }

    @Override
    public void limitRate(double rate) {
      limit = rate * MS;
      limitsSet++;
    }

    double most() {
      return Math.min(limit, peerRate);
    }
  }

  private void move() {
    double millis = (double) (clock.nowNs() - movedNs) / MS;
    movedNs = clock.nowNs();
    List<Socket> sending =
        sockets.stream()
            .filter(socket -> socket.unsent > 0)
            .sorted(Comparator.comparingDouble(socket -> socket.most() / socket.greed))
            .toList();
    double left = linkRate;
    double greed = sending.stream().mapToDouble(socket -> socket.greed).sum();
    for (Socket socket : sending) {
      double rate = Math.min(socket.most(), left * socket.greed / greed);
      left -= rate;
      greed -= socket.greed;
      long bytes = Math.min(socket.unsent, Math.round(rate * millis));
      socket.unsent -= bytes;
      socket.emptyAtNs = movedNs;
      clock.schedule(roundTripNs, () -> socket.delivered += bytes);
    }
    if (!sending.isEmpty()) {
      clock.schedule(MS, this::move);
    }
  }

  /** Returns how long each socket takes to send the bytes, in ms. */
  private List<Long> send(List<Socket> senders, int bytes) {
    long startNs = clock.nowNs();
    for (Socket socket : senders) {
      socket.unsent += bytes;
      socket.flow.onWrite(bytes);
    }
    movedNs = startNs;
    clock.schedule(MS, this::move);
    clock.runAll();
    return senders.stream().map(socket -> (socket.emptyAtNs - startNs) / MS).toList();
  }

  private void settle() {
    send(sockets, 12_000_000);
    sockets.forEach(socket -> socket.limitsSet = 0);
  }

  /**
   * A socket's bandwidth is redistributed only after its last bytes arrive, so the last socket may
   * finish slightly late.
   */
  private void assertEven(int bytes) {
    long idealMs = Math.round(sockets.size() * bytes / linkRate);
    assertThat(send(sockets, bytes))
        .allSatisfy(ms -> assertThat(ms).isBetween(idealMs * 90 / 100, idealMs + 50));
  }

  @Test
  void onceTheRateIsKnownUnequalConnectionsFillTheLinkAndEndTogether() {
    assertThat(send(sockets, 4_000_000).get(2)).as("the greediest, at first").isLessThan(600);
    settle();
    assertEven(4_000_000);
  }

  @Test
  void oneBusyConnectionGetsTheWholeLink() {
    settle();
    assertThat(send(sockets.subList(0, 1), 4_000_000).get(0)).isBetween(315L, 330L);
  }

  @ParameterizedTest
  @ValueSource(doubles = {0.25, 4})
  void aLinkThatChangesItsRateIsLearnedAgain(double factor) {
    settle();
    linkRate *= factor;
    send(sockets, (int) (2000 * linkRate));
    assertEven((int) (400 * linkRate));
  }

  @Test
  void aSlowPeerDoesNotDragTheOthersDown() {
    settle();
    sockets.get(0).peerRate = 1000;
    assertThat(send(sockets, 40_000_000).get(1)).isLessThan(9600);
  }

  @Test
  void aTransferToASlowPeerAloneDoesNotSlowTheNext() {
    settle();
    send(sockets.subList(1, 2), 4_000_000);
    sockets.get(0).peerRate = 1000;
    send(sockets.subList(0, 1), 4_000_000);
    assertThat(send(sockets.subList(1, 2), 4_000_000).get(0)).isBetween(315L, 330L);
  }

  /** Bursts of under three round trips give no samples, so a low estimate would stay. */
  @Test
  void aConnectionAloneIsNotHeldToALowEstimate() {
    linkRate /= 2;
    settle();
    linkRate *= 2;

    assertThat(send(sockets.subList(0, 1), 1_000_000).get(0)).isBetween(80L, 82L);
  }

  @Test
  void smallMessagesAreNeverLimited() {
    settle();
    for (int step = 0; step < 20; step++) {
      send(sockets, 8000);
    }
    assertThat(sockets)
        .allMatch(socket -> socket.limitsSet == 0 && Double.isInfinite(socket.limit));
  }

  @Test
  void nearConnectionsAreNeverLimited() {
    roundTripNs = MS;
    settle();
    send(sockets, 4_000_000);
    assertThat(sockets).allMatch(socket -> socket.limitsSet == 0);
  }

  @Test
  void anOldEstimateIsForgotten() {
    settle();
    clock.schedule(60_000 * MS, () -> linkRate *= 10);
    clock.runAll();
    assertThat(send(sockets, 1_000_000)).allMatch(ms -> ms < 30);
  }

  @Test
  void aConnectionThatEndsLeavesItsShareToTheOthers() {
    settle();
    Socket lost = sockets.get(2);
    clock.schedule(
        5 * MS,
        () -> {
          lost.closed = true;
          lost.unsent = 0;
        });
    assertThat(send(sockets, 4_000_000).get(0)).isLessThan(690);
  }
}
