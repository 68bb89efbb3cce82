package io.gradwire.internal.membership;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.internal.membership.CoordinatorMessage.Decision;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.MalformedMessageException;
import io.netty.buffer.Unpooled;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The coordinator's decisions on sub-groups, in scripted scenarios on a fake clock. */
class SubgroupCoordinatorsTest {
  private static final long TIMEOUT_NS = 4_000_000_000L;
  private static final AgreedGroupSettings WORLD = new AgreedGroupSettings(4, 2);
  private static final AgreedGroupSettings ODD = WORLD.subgroup("odd", List.of(3, 1));
  private static final AgreedGroupSettings LOW = WORLD.subgroup("low", List.of(0, 1, 2));

  @TempDir Path folder;
  private Coordinator coordinator;
  private List<Worker> world;
  private long incarnations;

  private final class Worker implements Coordinator.Client {
    final AgreedGroupSettings groupConfig;
    final MemberInfo self;
    final List<Decision> decisions = new ArrayList<>();
    long predecessor;
    MembershipView membershipView;

    Worker(AgreedGroupSettings groupConfig, int rank) {
      this.groupConfig = groupConfig;
      self =
          new MemberInfo(rank, ++incarnations, new HostPort("host", 1 + rank), "site" + rank % 2);
    }

    CoordinatorMessage.Join join() {
      return new CoordinatorMessage.Join(
          groupConfig,
          self,
          membershipView != null,
          membershipView == null ? 0 : membershipView.number(),
          true,
          TIMEOUT_NS,
          10 * TIMEOUT_NS,
          predecessor,
          CoordinatorMessage.ElectionKnowledge.NONE);
    }

    Worker dial() {
      coordinator.onJoin(
          this,
          (CoordinatorMessage.Join)
              CoordinatorMessage.decode(Unpooled.wrappedBuffer(join().encode())));
      return this;
    }

    void recall() {
      coordinator.onMessage(
          dial(),
          new CoordinatorMessage.ViewUpdate(membershipView, CoordinatorMessage.WaitingList.EMPTY));
    }

    void loses(int rank) {
      coordinator.onMessage(
          this,
          new CoordinatorMessage.LinkReport(
              membershipView.number(), List.of(), List.of(rank), List.of()));
      advanceTime(TIMEOUT_NS / 10);
    }

    void close() {
      coordinator.onMessage(
          this, new CoordinatorMessage.Leave(false, CoordinatorMessage.LeaderReport.NONE));
      coordinator.onDisconnect(this);
      advanceTime(TIMEOUT_NS / 10);
    }

    @Override
    public void send(CoordinatorMessage message) {
      if (message instanceof CoordinatorMessage.ViewUpdate view) {
        membershipView = view.membershipView();
      }
    }

    @Override
    public void reject(Decision decision, String reason) {
      decisions.add(decision);
    }

    @Override
    public void abort() {}
  }

  @BeforeEach
  void formTheWorld() {
    restart();
    world = form(WORLD);
  }

  private void restart() {
    coordinator = Coordinator.standalone(new FileViewStore(folder.resolve("view"), "job"));
  }

  private List<Worker> form(AgreedGroupSettings groupConfig) {
    return IntStream.range(0, groupConfig.size())
        .mapToObj(rank -> new Worker(groupConfig, rank).dial())
        .toList();
  }

  private void advanceTime(long timeNs) {
    LongStream.range(0, timeNs / Coordinator.TICK_NS).forEach(tick -> coordinator.tick());
  }

  @Test
  void aRestartGoesOnFromItsFileInEveryGroupAndKeepsTheSites() {
    List<Worker> low = form(LOW);
    List<Worker> odd = form(ODD);
    low.get(0).loses(2);
    restart();
    Stream.of(world, low, odd).flatMap(List::stream).forEach(Worker::dial);
    low.get(0).loses(1);

    assertThat(low.get(0).membershipView)
        .isEqualTo(new MembershipView(3, List.of(low.get(0).self)));
    assertThat(low.get(2).decisions).containsExactly(Decision.EVICTED, Decision.EVICTED);
    assertThat(odd.get(0).membershipView)
        .isEqualTo(new MembershipView(1, odd.stream().map(worker -> worker.self).toList()));
    assertThat(world.get(0).membershipView)
        .isEqualTo(new MembershipView(1, world.stream().map(worker -> worker.self).toList()));
  }

  @Test
  void withoutItsFileItRecoversEachGroupThoughItRestartsAgainHalfway() throws Exception {
    List<Worker> low = form(LOW);
    List<Worker> odd = form(ODD);
    Files.delete(folder.resolve("view"));
    restart();
    odd.forEach(Worker::recall);
    world.forEach(Worker::recall);
    restart();
    odd.forEach(Worker::dial);
    odd.get(0).loses(1);
    assertThat(odd.get(0).membershipView.ranks()).containsExactly(0);

    for (Worker worker : low) {
      assertThat(low.get(0).membershipView.number()).isEqualTo(1);
      worker.recall();
      low.get(0).loses(2);
    }
    assertThat(low.get(0).membershipView.ranks()).containsExactly(0, 1);
  }

  @Test
  void anElasticGroupWaitsForARankOfItsParentForHalfTheJoinTimeout() {
    Worker first = new Worker(ODD, 0).dial();
    advanceTime(4 * TIMEOUT_NS);
    assertThat(first.membershipView).isNull();
    advanceTime(2 * TIMEOUT_NS);
    assertThat(first.membershipView.ranks()).containsExactly(0);
  }

  @Test
  void aWorkerThatHasClosedAGroupWaitsForItsEndAndThenFormsTheNext() {
    List<Worker> odd = form(ODD);
    odd.get(0).close();
    Worker next = new Worker(ODD, 0);
    next.predecessor = odd.get(0).self.incarnation();
    assertThat(next.dial().decisions).containsExactly(Decision.BUSY);

    // The other worker dies before it has closed, and no member is left to report that.
    coordinator.onDisconnect(odd.get(1));
    advanceTime(TIMEOUT_NS);
    next.dial();
    Worker restarted = new Worker(ODD, 1).dial();
    assertThat(next.membershipView)
        .isEqualTo(new MembershipView(1, List.of(next.self, restarted.self)));
  }

  @Test
  void aGroupThatIsOnlyCutOffOutlastsAClaimToItsName() {
    List<Worker> odd = form(ODD);
    odd.forEach(coordinator::onDisconnect);
    advanceTime(10 * TIMEOUT_NS);

    assertThat(new Worker(WORLD.subgroup("odd", List.of(0, 2)), 0).dial().decisions)
        .containsExactly(Decision.REFUSED);
    assertThat(odd).allSatisfy(worker -> assertThat(worker.dial().decisions).isEmpty());
  }

  @Test
  void theGroupsOfAJobThatWasKilledWholeAreNotThoseOfTheNext() {
    AgreedGroupSettings inner = LOW.subgroup("inner", List.of(0, 1));
    Stream.of(world, form(LOW), form(inner), form(ODD))
        .flatMap(List::stream)
        .forEach(coordinator::onDisconnect);
    advanceTime(TIMEOUT_NS);
    List<Worker> next = form(new AgreedGroupSettings(2, 2));
    Worker first = form(next.get(0).groupConfig.subgroup("odd", List.of(1, 0))).get(0);
    advanceTime(TIMEOUT_NS / 10);

    assertThat(first.membershipView.ranks()).containsExactly(0, 1);
    assertThat(coordinator.subgroups()).containsExactly("odd");
    restart();
    assertThat(coordinator.subgroups()).containsExactly("odd");
  }

  @Test
  void theNumberOfGroupsIsBoundedAndOneThatNobodyWaitsForIsForgotten() {
    List<Worker> waiting =
        IntStream.rangeClosed(0, SubgroupCoordinators.MAX_GROUPS)
            .mapToObj(i -> new Worker(WORLD.subgroup("g" + i, List.of(0, 1)), 0).dial())
            .toList();
    assertThat(waiting.get(SubgroupCoordinators.MAX_GROUPS - 1).decisions).isEmpty();
    assertThat(waiting.get(SubgroupCoordinators.MAX_GROUPS).decisions)
        .containsExactly(Decision.REFUSED);

    waiting.forEach(coordinator::onDisconnect);
    coordinator.tick();
    assertThat(coordinator.subgroups()).isEmpty();
  }

  @Test
  void aMalformedJoinIsRefusedBeforeItIsUsed() {
    for (Worker bad :
        List.of(
            new Worker(ODD, 2),
            new Worker(ODD, -1),
            new Worker(new AgreedGroupSettings(2, 3, "g", List.of(0, 1)), 0),
            new Worker(new AgreedGroupSettings(2, 1, "g", List.of(1, 1)), 0),
            new Worker(new AgreedGroupSettings(2, 1, "g//h", List.of(0, 1)), 0))) {
      assertThatThrownBy(bad::dial).isInstanceOf(MalformedMessageException.class);
    }
  }
}
