package io.gradwire.internal.membership;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.CheckpointException;
import io.gradwire.internal.membership.CoordinatorMessage.Decision;
import io.gradwire.internal.settings.HostPort;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The coordinator's decisions, in scripted scenarios on a fake clock. */
class CoordinatorTest {
  private static final long TIMEOUT_NS = 4_000_000_000L;

  @TempDir Path folder;
  private Coordinator coordinator;
  private AgreedGroupSettings groupConfig;

  private final class Worker implements Coordinator.Client {
    final MemberInfo self;
    final List<Decision> decisions = new ArrayList<>();
    MembershipView membershipView;
    boolean dropped;

    Worker(int rank, long incarnation) {
      self = new MemberInfo(rank, incarnation, new HostPort("host", 1 + rank), "");
    }

    Worker dial(boolean returning) {
      coordinator.onJoin(
          this,
          new CoordinatorMessage.Join(
              groupConfig,
              self,
              returning,
              membershipView == null ? 0 : membershipView.number(),
              true,
              TIMEOUT_NS,
              TIMEOUT_NS,
              0,
              new CoordinatorMessage.ElectionKnowledge(self.rank() + 1L, 0, false, 0)));
      return this;
    }

    void reports(List<Integer> lost, List<Integer> unstable) {
      coordinator.onMessage(
          this,
          new CoordinatorMessage.LinkReport(membershipView.number(), List.of(), lost, unstable));
    }

    void reportsGone(Integer... ranks) {
      coordinator.onMessage(
          this,
          new CoordinatorMessage.LinkReport(
              membershipView.number(), List.of(ranks), List.of(), List.of()));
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
    public void abort() {
      dropped = true;
    }
  }

  private ViewStore file() {
    return new FileViewStore(folder.resolve("view"), "job");
  }

  private List<Worker> form(int size, Function<AgreedGroupSettings, Coordinator> start) {
    groupConfig = new AgreedGroupSettings(size, 1);
    coordinator = start.apply(groupConfig);
    return IntStream.range(0, size)
        .mapToObj(rank -> new Worker(rank, 100 + rank).dial(false))
        .toList();
  }

  private List<Worker> form(int size) {
    return form(size, unused -> Coordinator.standalone(file()));
  }

  private void advanceTime(long timeNs) {
    LongStream.range(0, timeNs / Coordinator.TICK_NS).forEach(tick -> coordinator.tick());
  }

  /** Lets a peer timeout pass, during which the workers send heartbeats. */
  private void advanceWithHeartbeats(List<Worker> workers) {
    for (int quarter = 0; quarter < 4; quarter++) {
      workers.forEach(worker -> coordinator.onMessage(worker, CoordinatorMessage.Progress.NONE));
      advanceTime(TIMEOUT_NS / 4);
    }
  }

  @Test
  void aRankThatReportsAllOthersGoneIsEvictedInTheirPlace() {
    List<Worker> all = form(4);
    all.get(0).reportsGone(1, 2, 3);
    advanceWithHeartbeats(all);

    assertThat(all.get(3).membershipView.ranks()).containsExactly(1, 2, 3);
    assertThat(all.get(0).decisions).containsExactly(Decision.EVICTED);
  }

  @Test
  void aRankCannotHaveTheOthersEvictedOneAfterAnother() {
    List<Worker> all = form(4);
    for (int victim = 3; victim > 0; victim--) {
      all.get(0).reportsGone(victim);
      advanceWithHeartbeats(all);
    }

    assertThat(all.get(1).membershipView.ranks()).containsExactly(1, 2);
  }

  @Test
  void aRankThatIsReportedGoneIsEvictedOnceItDisconnectsOrASecondMemberConfirms() {
    List<Worker> all = form(4);
    all.get(3).reportsGone(0);
    advanceTime(TIMEOUT_NS / 10);
    assertThat(all.get(3).membershipView.number()).isOne();

    coordinator.onDisconnect(all.get(0));
    advanceTime(TIMEOUT_NS / 10);
    assertThat(all.get(3).membershipView.ranks()).containsExactly(1, 2, 3);

    all.get(2).reportsGone(1);
    all.get(3).reportsGone(1);
    advanceTime(TIMEOUT_NS / 10);
    assertThat(all.get(3).membershipView.ranks()).containsExactly(2, 3);
  }

  @Test
  void aRankThatCannotReceiveIsEvictedAndNotThoseItReports() {
    List<Worker> all = form(4);
    all.get(0).reports(List.of(3), List.of(1, 2));
    advanceTime(TIMEOUT_NS / 10);

    assertThat(all.get(3).membershipView.ranks()).containsExactly(1, 2, 3);
    assertThat(all.get(0).decisions).containsExactly(Decision.EVICTED);
  }

  @Test
  void aTieEvictsTheHigherRankAndNeverTheCoordinatorsHost() {
    List<Worker> all = form(4, given -> Coordinator.elected(given, ViewStore.NONE, 1));
    all.get(2).reports(List.of(1), List.of());
    advanceTime(TIMEOUT_NS / 10);
    assertThat(all.get(0).membershipView.ranks()).containsExactly(0, 1, 3);

    all.get(1).reports(List.of(0), List.of());
    all.get(3).reports(List.of(0), List.of());
    advanceTime(TIMEOUT_NS / 10);
    assertThat(all.get(0).membershipView.ranks()).containsExactly(0);
  }

  @Test
  void inAPartitionTheSideThatReachesTheCoordinatorGoesOn() {
    List<Worker> all = form(4);
    advanceTime(TIMEOUT_NS);
    all.get(2).reports(List.of(0, 1), List.of());
    all.get(3).reports(List.of(0, 1), List.of());
    advanceTime(TIMEOUT_NS / 10);

    assertThat(all.get(2).membershipView.ranks()).containsExactly(2, 3);
  }

  @Test
  void itEvictsNobodyForBeingCutOffItself() {
    List<Worker> all = form(3);
    all.forEach(coordinator::onDisconnect);
    advanceTime(100 * TIMEOUT_NS);

    assertThat(all).allSatisfy(worker -> assertThat(worker.dial(true).decisions).isEmpty());
    assertThat(coordinator.status("job").view()).isEqualTo(1);
  }

  @Test
  void workersWithFreeRanksNeverEndAGroupThatIsOnlyCutOffFromIt() {
    List<Worker> all = form(4);
    all.get(0).reports(List.of(2, 3), List.of());
    all.get(1).reports(List.of(2, 3), List.of());
    advanceTime(TIMEOUT_NS / 10);
    all.forEach(coordinator::onDisconnect);
    for (int attempt = 0; attempt < 5; attempt++) {
      advanceTime(10 * TIMEOUT_NS);
      List.of(new Worker(2, 10 + attempt).dial(false), new Worker(3, 20 + attempt).dial(false))
          .forEach(
              joiner -> {
                assertThat(joiner.membershipView.ranks()).containsExactly(0, 1);
                coordinator.onDisconnect(joiner);
              });
    }

    assertThat(all.get(0).dial(true).decisions).isEmpty();
  }

  @Test
  void aJobThatWasKilledWholeAndIsRestartedInPartFormsAfterHalfTheJoinTimeout() {
    form(3).forEach(coordinator::onDisconnect);
    advanceTime(TIMEOUT_NS);
    assertThat(new Worker(0, 7).dial(false).decisions).containsExactly(Decision.BUSY);
    advanceTime(TIMEOUT_NS / 2);
    Worker again = new Worker(0, 8).dial(false);
    advanceTime(TIMEOUT_NS);

    assertThat(again.membershipView).isEqualTo(new MembershipView(1, List.of(again.self)));
  }

  @Test
  void aRestartThatMissesTheEndOfAFinishedJobDoesNotTrainItAgainAlone() {
    List<Worker> all = form(3);
    coordinator.onDisconnect(all.get(0));
    all.get(1).reports(List.of(0), List.of());
    advanceTime(TIMEOUT_NS / 10);
    for (Worker worker : all.subList(1, 3)) {
      coordinator.onMessage(
          worker,
          new CoordinatorMessage.Leave(
              false, new CoordinatorMessage.LeaderReport(9, 1, true, false)));
    }

    Worker late = new Worker(0, 7).dial(false);
    advanceTime(10 * TIMEOUT_NS);
    assertThat(late.membershipView).isNull();

    new Worker(2, 8).dial(false);
    advanceTime(TIMEOUT_NS);
    assertThat(late.membershipView.ranks()).containsExactly(0, 2);
  }

  @Test
  void aDialThatComesLateAbortsTheNewerConnection() {
    Worker current = form(2).get(1);
    new Worker(1, current.self.incarnation()).dial(true);

    assertThat(current.dropped).isTrue();
    assertThat(current.decisions).isEmpty();
  }

  @Test
  void aRestartGoesOnFromItsFileAndAdmitsNoIncarnationTwice() {
    List<Worker> all = form(3);
    all.get(0).reports(List.of(2), List.of());
    advanceTime(TIMEOUT_NS / 10);
    coordinator = Coordinator.standalone(file());
    all.forEach(worker -> worker.dial(true));
    all.get(0).reports(List.of(1), List.of());
    advanceTime(TIMEOUT_NS / 10);

    assertThat(all.get(2).decisions).containsExactly(Decision.EVICTED, Decision.EVICTED);
    assertThat(all.get(0).membershipView)
        .isEqualTo(new MembershipView(3, List.of(all.get(0).self)));
  }

  @Test
  void withoutItsFileItIssuesNothingUntilEveryMemberHasAnswered() {
    List<Worker> all = form(3);
    coordinator = Coordinator.standalone(ViewStore.NONE);
    for (Worker worker : all) {
      assertThat(coordinator.status("job").view()).isZero();
      coordinator.onMessage(
          worker.dial(true),
          new CoordinatorMessage.ViewUpdate(
              worker.membershipView, CoordinatorMessage.WaitingList.EMPTY));
      all.get(0).reports(List.of(2), List.of());
      advanceTime(TIMEOUT_NS / 10);
    }

    assertThat(all.get(0).membershipView.ranks()).containsExactly(0, 1);
  }

  @Test
  void aViewThatCannotBeWrittenIsNotAnnounced() throws Exception {
    List<Worker> all = form(2);
    Files.delete(folder.resolve("view"));
    Files.createDirectory(folder.resolve("view"));
    all.get(0).reports(List.of(1), List.of());

    assertThatThrownBy(() -> advanceTime(TIMEOUT_NS / 10)).isInstanceOf(UncheckedIOException.class);
    assertThat(all.get(0).membershipView.number()).isEqualTo(1);
  }

  @Test
  void aJobThatWasKilledWholeCanStartAgainWithAnotherSize() {
    form(3).forEach(coordinator::onDisconnect);
    advanceTime(TIMEOUT_NS);
    groupConfig = new AgreedGroupSettings(2, 2);
    Worker first = new Worker(0, 7).dial(false);
    new Worker(1, 8).dial(false);

    assertThat(first.membershipView.ranks()).containsExactly(0, 1);
  }

  @Test
  void aVersionOneViewFileOpensAndAnotherJobsIsRefused() throws Exception {
    Path saved = Path.of(CoordinatorTest.class.getResource("/view-v1.checkpoint").toURI());

    assertThat(new FileViewStore(saved, "job").read())
        .contains(
            new ViewStore.Entry(
                new AgreedGroupSettings(4, 2),
                new MembershipView(7, List.of(new Worker(2, 5).self, new Worker(0, -6).self))));
    assertThatThrownBy(new FileViewStore(saved, "other")::read)
        .isInstanceOf(CheckpointException.class)
        .hasMessageContainingAll("view-v1", "\"other\"");
  }
}
