package io.gradwire.transport.internal.emulator;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.transport.internal.FakeClock;
import io.gradwire.transport.internal.LinkProfile;
import io.netty.buffer.ByteBufUtil;
import io.netty.buffer.Unpooled;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.DoubleSummaryStatistics;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.TimeUnit;
import org.assertj.core.data.Percentage;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests the link emulator on a fake clock. */
class TrafficShaperTest {
  private static final Percentage CLOSE = Percentage.withPercentage(2);

  private final SplittableRandom random = new SplittableRandom(1);
  private final FakeClock clock = new FakeClock();

  private final class Worker {
    final TrafficShaper up;
    final TrafficShaper down;

    Worker(String link) {
      this(link, null);
    }

    Worker(String link, Path file) {
      EmulatedLink emulated = EmulatedLink.of(LinkProfile.parse(link), file, clock, random);
      up = emulated.up();
      down = emulated.down();
    }
  }

  private final class Transfer {
    final ByteArrayOutputStream arrived = new ByteArrayOutputStream();
    final byte[] sent;
    final long startNs = clock.nowNs();
    double millis;

    Transfer(Worker from, Worker to, int bytes) {
      sent = new byte[bytes];
      random.nextBytes(sent);
      ShapedStream in =
          to.down.newStream(
              piece -> {
                arrived.writeBytes(ByteBufUtil.getBytes(piece));
                millis = (clock.nowNs() - startNs) / 1e6;
              });
      ShapedStream out =
          from.up.newStream(
              piece -> {
                in.push(piece);
                in.flush();
              });
      out.push(Unpooled.wrappedBuffer(sent));
      out.flush();
    }
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "100mbit,50ms | 4000 | 25.32",
        "100mbit,50ms | 8000000 | 665",
        "1mbit,200ms | 50000 | 500",
        "up=10mbit,down=100mbit,rtt=20ms | 1000000 | 810",
        "up=100mbit,down=10mbit,rtt=20ms | 1000000 | 810"
      })
  void aTransferTakesItsBytesAtTheSlowerRatePlusHalfARoundTrip(
      String link, int bytes, double millis) {
    Transfer transfer = new Transfer(new Worker(link), new Worker(link), bytes);
    clock.runAll();
    assertThat(transfer.millis).isCloseTo(millis, CLOSE);
  }

  @Test
  void connectionsShareAWorkersLinkEachWay() {
    Worker hub = new Worker("80mbit");
    List<Transfer> transfers = new ArrayList<>();
    for (int i = 0; i < 3; i++) {
      transfers.add(new Transfer(hub, new Worker("80mbit"), 1_000_000));
      transfers.add(new Transfer(new Worker("80mbit"), hub, 1_000_000));
    }
    Transfer small = new Transfer(hub, new Worker("80mbit"), 100);
    clock.runAll();
    assertThat(transfers).allSatisfy(transfer -> assertThat(transfer.millis).isCloseTo(300, CLOSE));
    assertThat(small.millis).as("a small message does not wait for the large ones").isLessThan(10);
  }

  @Test
  void workersThatNameOneFileShareOneLinkEachWay(@TempDir Path folder) {
    List<Transfer> transfers = new ArrayList<>();
    for (int i = 0; i < 3; i++) {
      Worker inside = new Worker("80mbit,20ms", folder.resolve("site"));
      transfers.add(new Transfer(inside, new Worker("80mbit,20ms"), 1_000_000));
      transfers.add(new Transfer(new Worker("80mbit,20ms"), inside, 1_000_000));
    }
    clock.runAll();
    assertThat(transfers).allSatisfy(transfer -> assertThat(transfer.millis).isCloseTo(310, CLOSE));
  }

  @Test
  void aWorkerHasTheWholeSharedLinkOnceTheOthersAreDone(@TempDir Path folder) {
    Path west = folder.resolve("west");
    Path east = folder.resolve("east");
    Transfer brief =
        new Transfer(new Worker("80mbit", west), new Worker("80mbit", east), 1_000_000);
    Transfer lengthy =
        new Transfer(new Worker("80mbit", west), new Worker("80mbit", east), 3_000_000);
    clock.runAll();
    assertThat(brief.millis).isCloseTo(200, CLOSE);
    assertThat(lengthy.millis).isCloseTo(400, CLOSE);
    assertThat(lengthy.arrived.toByteArray()).isEqualTo(lengthy.sent);
  }

  @Test
  void reservationsFromBeforeARebootAreIgnored(@TempDir Path folder) {
    Path file = folder.resolve("site");
    new SharedLinkSlotScheduler(file).uplink().reserve(TimeUnit.DAYS.toNanos(3), 1);
    Transfer transfer = new Transfer(new Worker("80mbit", file), new Worker("80mbit"), 1_000_000);
    clock.runAll();
    assertThat(transfer.millis).isCloseTo(100, CLOSE);
  }

  @Test
  void aFileThatHoldsSomethingElseIsLeftAlone(@TempDir Path folder) throws IOException {
    Path file = Files.writeString(folder.resolve("notes"), "precious");
    assertThatThrownBy(() -> new Worker("80mbit", file))
        .hasMessageContainingAll("notes", "something else", "GRADWIRE_LINK_FILE");
    assertThat(file).hasContent("precious");
  }

  @Test
  void jitterSpreadsTheDelayAndKeepsTheOrder() {
    Worker a = new Worker("100mbit,50ms,20ms");
    Worker b = new Worker("100mbit,50ms,20ms");
    DoubleSummaryStatistics delays = new DoubleSummaryStatistics();
    for (int i = 0; i < 2000; i++) {
      Transfer ping = new Transfer(a, b, 1);
      clock.runAll();
      delays.accept(ping.millis);
    }
    Transfer bulk = new Transfer(a, b, 500_000);
    clock.runAll();

    assertThat(delays.getAverage()).isCloseTo(25, CLOSE);
    assertThat(delays.getMin()).isBetween(15.0, 16.0);
    assertThat(delays.getMax()).isBetween(34.0, 35.5);
    assertThat(bulk.arrived.toByteArray()).isEqualTo(bulk.sent);
  }
}
