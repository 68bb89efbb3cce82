package io.gradwire.internal.membership;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.CheckpointException;
import io.gradwire.internal.membership.Control.Verdict;
import io.gradwire.internal.settings.Endpoint;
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
  private Terms terms;

  private final class Worker implements Coordinator.Client {
    final Applicant self;
    final List<Verdict> verdicts = new ArrayList<>();
    Roster roster;
    boolean dropped;

    Worker(int rank, long incarnation) {
      self = new Applicant(rank, incarnation, new Endpoint("host", 1 + rank), "");
    }

    Worker dial(boolean returning) {
      coordinator.applied(
          this,
          new Control.Join(
              terms,
              self,
              returning,
              roster == null ? 0 : roster.view(),
              true,
              TIMEOUT_NS,
              TIMEOUT_NS,
              0));
      return this;
    }

    void reports(List<Integer> lost, List<Integer> shaky) {
      coordinator.heard(this, new Control.Links(roster.view(), List.of(), lost, shaky));
    }

    void reportsGone(Integer... ranks) {
      coordinator.heard(
          this, new Control.Links(roster.view(), List.of(ranks), List.of(), List.of()));
    }

    @Override
    public void tell(Control message) {
      if (message instanceof Control.View view) {
        roster = view.roster();
      }
    }

    @Override
    public void dismiss(Verdict verdict, String reason) {
      verdicts.add(verdict);
    }

    @Override
    public void drop() {
      dropped = true;
    }
  }

  private Journal file() {
    return new ViewFile(folder.resolve("view"), "job");
  }

  private List<Worker> form(int size, Function<Terms, Coordinator> start) {
    terms = new Terms(size, 1);
    coordinator = start.apply(terms);
    return IntStream.range(0, size)
        .mapToObj(rank -> new Worker(rank, 100 + rank).dial(false))
        .toList();
  }

  private List<Worker> form(int size) {
    return form(size, unused -> Coordinator.separate(file()));
  }

  private void pass(long timeNs) {
    LongStream.range(0, timeNs / Coordinator.TICK_NS).forEach(tick -> coordinator.tick());
  }

  /** Lets a peer timeout pass, during which the workers send heartbeats. */
  private void passSpeaking(List<Worker> workers) {
    for (int quarter = 0; quarter < 4; quarter++) {
      workers.forEach(worker -> coordinator.heard(worker, Control.Progress.NONE));
      pass(TIMEOUT_NS / 4);
    }
  }

  @Test
  void aRankThatReportsAllOthersGoneIsEvictedInTheirPlace() {
    List<Worker> all = form(4);
    all.get(0).reportsGone(1, 2, 3);
    passSpeaking(all);

    assertThat(all.get(3).roster.ranks()).containsExactly(1, 2, 3);
    assertThat(all.get(0).verdicts).containsExactly(Verdict.EVICTED);
  }

  @Test
  void aRankCannotHaveTheOthersEvictedOneAfterAnother() {
    List<Worker> all = form(4);
    for (int victim = 3; victim > 0; victim--) {
      all.get(0).reportsGone(victim);
      passSpeaking(all);
    }

    assertThat(all.get(1).roster.ranks()).containsExactly(1, 2);
  }

  @Test
  void aRankThatIsReportedGoneIsEvictedOnceItHasHungUpOrASecondMemberSaysSo() {
    List<Worker> all = form(4);
    all.get(3).reportsGone(0);
    pass(TIMEOUT_NS / 10);
    assertThat(all.get(3).roster.view()).isOne();

    coordinator.hungUp(all.get(0));
    pass(TIMEOUT_NS / 10);
    assertThat(all.get(3).roster.ranks()).containsExactly(1, 2, 3);

    all.get(2).reportsGone(1);
    all.get(3).reportsGone(1);
    pass(TIMEOUT_NS / 10);
    assertThat(all.get(3).roster.ranks()).containsExactly(2, 3);
  }

  @Test
  void aDeafRankIsEvictedAndNotThoseWhomItAccuses() {
    List<Worker> all = form(4);
    all.get(0).reports(List.of(3), List.of(1, 2));
    pass(TIMEOUT_NS / 10);

    assertThat(all.get(3).roster.ranks()).containsExactly(1, 2, 3);
    assertThat(all.get(0).verdicts).containsExactly(Verdict.EVICTED);
  }

  @Test
  void aTieEvictsTheHigherRankAndNeverTheCoordinatorsHost() {
    List<Worker> all = form(4, given -> Coordinator.embedded(given, Journal.NONE));
    all.get(2).reports(List.of(1), List.of());
    pass(TIMEOUT_NS / 10);
    assertThat(all.get(0).roster.ranks()).containsExactly(0, 1, 3);

    all.get(1).reports(List.of(0), List.of());
    all.get(3).reports(List.of(0), List.of());
    pass(TIMEOUT_NS / 10);
    assertThat(all.get(0).roster.ranks()).containsExactly(0);
  }

  @Test
  void inASplitTheSideThatItCanHearGoesOn() {
    List<Worker> all = form(4);
    pass(TIMEOUT_NS);
    all.get(2).reports(List.of(0, 1), List.of());
    all.get(3).reports(List.of(0, 1), List.of());
    pass(TIMEOUT_NS / 10);

    assertThat(all.get(2).roster.ranks()).containsExactly(2, 3);
  }

  @Test
  void itEvictsNobodyForBeingCutOffItself() {
    List<Worker> all = form(3);
    all.forEach(coordinator::hungUp);
    pass(100 * TIMEOUT_NS);

    assertThat(all).allSatisfy(worker -> assertThat(worker.dial(true).verdicts).isEmpty());
    assertThat(coordinator.status("job").view()).isEqualTo(1);
  }

  @Test
  void workersWithFreeRanksNeverEndAGroupThatIsOnlyCutOffFromIt() {
    List<Worker> all = form(4);
    all.get(0).reports(List.of(2, 3), List.of());
    all.get(1).reports(List.of(2, 3), List.of());
    pass(TIMEOUT_NS / 10);
    all.forEach(coordinator::hungUp);
    for (int attempt = 0; attempt < 5; attempt++) {
      pass(10 * TIMEOUT_NS);
      List.of(new Worker(2, 10 + attempt).dial(false), new Worker(3, 20 + attempt).dial(false))
          .forEach(
              guest -> {
                assertThat(guest.roster.ranks()).containsExactly(0, 1);
                coordinator.hungUp(guest);
              });
    }

    assertThat(all.get(0).dial(true).verdicts).isEmpty();
  }

  @Test
  void aJobThatWasKilledWholeAndIsRestartedInPartFormsAfterHalfTheJoinTimeout() {
    form(3).forEach(coordinator::hungUp);
    pass(TIMEOUT_NS);
    assertThat(new Worker(0, 7).dial(false).verdicts).containsExactly(Verdict.BUSY);
    pass(TIMEOUT_NS / 2);
    Worker again = new Worker(0, 8).dial(false);
    pass(TIMEOUT_NS);

    assertThat(again.roster).isEqualTo(new Roster(1, List.of(again.self)));
  }

  @Test
  void aRestartThatMissesTheEndOfAFinishedJobDoesNotTrainItAgainAlone() {
    List<Worker> all = form(3);
    coordinator.hungUp(all.get(0));
    all.get(1).reports(List.of(0), List.of());
    pass(TIMEOUT_NS / 10);
    for (Worker worker : all.subList(1, 3)) {
      coordinator.heard(worker, new Control.Leave(false, new Control.Leader(9, 1, true, false)));
    }

    Worker late = new Worker(0, 7).dial(false);
    pass(10 * TIMEOUT_NS);
    assertThat(late.roster).isNull();

    new Worker(2, 8).dial(false);
    pass(TIMEOUT_NS);
    assertThat(late.roster.ranks()).containsExactly(0, 2);
  }

  @Test
  void aDialThatComesLateBreaksTheNewerConnectionWithoutAGoodbye() {
    Worker current = form(2).get(1);
    new Worker(1, current.self.incarnation()).dial(true);

    assertThat(current.dropped).isTrue();
    assertThat(current.verdicts).isEmpty();
  }

  @Test
  void aRestartGoesOnFromItsFileAndAdmitsNoIncarnationTwice() {
    List<Worker> all = form(3);
    all.get(0).reports(List.of(2), List.of());
    pass(TIMEOUT_NS / 10);
    coordinator = Coordinator.separate(file());
    all.forEach(worker -> worker.dial(true));
    all.get(0).reports(List.of(1), List.of());
    pass(TIMEOUT_NS / 10);

    assertThat(all.get(2).verdicts).containsExactly(Verdict.EVICTED, Verdict.EVICTED);
    assertThat(all.get(0).roster).isEqualTo(new Roster(3, List.of(all.get(0).self)));
  }

  @Test
  void withoutItsFileItIssuesNothingUntilEveryMemberHasAnswered() {
    List<Worker> all = form(3);
    coordinator = Coordinator.separate(Journal.NONE);
    for (Worker worker : all) {
      assertThat(coordinator.status("job").view()).isZero();
      coordinator.heard(worker.dial(true), new Control.View(worker.roster, Control.Lobby.EMPTY));
      all.get(0).reports(List.of(2), List.of());
      pass(TIMEOUT_NS / 10);
    }

    assertThat(all.get(0).roster.ranks()).containsExactly(0, 1);
  }

  @Test
  void aViewThatCannotBeWrittenIsNotAnnounced() throws Exception {
    List<Worker> all = form(2);
    Files.delete(folder.resolve("view"));
    Files.createDirectory(folder.resolve("view"));
    all.get(0).reports(List.of(1), List.of());

    assertThatThrownBy(() -> pass(TIMEOUT_NS / 10)).isInstanceOf(UncheckedIOException.class);
    assertThat(all.get(0).roster.view()).isEqualTo(1);
  }

  @Test
  void aJobThatWasKilledWholeCanStartAgainWithAnotherSize() {
    form(3).forEach(coordinator::hungUp);
    pass(TIMEOUT_NS);
    terms = new Terms(2, 2);
    Worker first = new Worker(0, 7).dial(false);
    new Worker(1, 8).dial(false);

    assertThat(first.roster.ranks()).containsExactly(0, 1);
  }

  @Test
  void aVersionOneViewFileOpensAndAnotherJobsIsRefused() throws Exception {
    Path saved = Path.of(CoordinatorTest.class.getResource("/view-v1.checkpoint").toURI());

    assertThat(new ViewFile(saved, "job").read())
        .contains(
            new Journal.Entry(
                new Terms(4, 2),
                new Roster(7, List.of(new Worker(2, 5).self, new Worker(0, -6).self))));
    assertThatThrownBy(new ViewFile(saved, "other")::read)
        .isInstanceOf(CheckpointException.class)
        .hasMessageContainingAll("view-v1", "\"other\"");
  }
}
