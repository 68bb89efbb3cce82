package io.gradwire.internal.membership;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.internal.membership.Control.Verdict;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.wire.MalformedException;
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
class SubgroupsTest {
  private static final long TIMEOUT_NS = 4_000_000_000L;
  private static final Terms WORLD = new Terms(4, 2);
  private static final Terms ODD = WORLD.subgroup("odd", List.of(3, 1));
  private static final Terms LOW = WORLD.subgroup("low", List.of(0, 1, 2));

  @TempDir Path folder;
  private Coordinator coordinator;
  private List<Worker> world;
  private long incarnations;

  private final class Worker implements Coordinator.Client {
    final Terms terms;
    final Applicant self;
    final List<Verdict> verdicts = new ArrayList<>();
    long predecessor;
    Roster roster;

    Worker(Terms terms, int rank) {
      this.terms = terms;
      self = new Applicant(rank, ++incarnations, new Endpoint("host", 1 + rank), "site" + rank % 2);
    }

    Control.Join join() {
      return new Control.Join(
          terms,
          self,
          roster != null,
          roster == null ? 0 : roster.view(),
          true,
          TIMEOUT_NS,
          10 * TIMEOUT_NS,
          predecessor);
    }

    Worker dial() {
      coordinator.applied(
          this, (Control.Join) Control.decode(Unpooled.wrappedBuffer(join().encode())));
      return this;
    }

    void recall() {
      coordinator.heard(dial(), new Control.View(roster, Control.Lobby.EMPTY));
    }

    void loses(int rank) {
      coordinator.heard(
          this, new Control.Links(roster.view(), List.of(), List.of(rank), List.of()));
      pass(TIMEOUT_NS / 10);
    }

    void close() {
      coordinator.heard(this, new Control.Leave(false, Control.Leader.NONE));
      coordinator.hungUp(this);
      pass(TIMEOUT_NS / 10);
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
    public void drop() {}
  }

  @BeforeEach
  void formTheWorld() {
    restart();
    world = form(WORLD);
  }

  private void restart() {
    coordinator = Coordinator.separate(new ViewFile(folder.resolve("view"), "job"));
  }

  private List<Worker> form(Terms terms) {
    return IntStream.range(0, terms.size())
        .mapToObj(rank -> new Worker(terms, rank).dial())
        .toList();
  }

  private void pass(long timeNs) {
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

    assertThat(low.get(0).roster).isEqualTo(new Roster(3, List.of(low.get(0).self)));
    assertThat(low.get(2).verdicts).containsExactly(Verdict.EVICTED, Verdict.EVICTED);
    assertThat(odd.get(0).roster)
        .isEqualTo(new Roster(1, odd.stream().map(worker -> worker.self).toList()));
    assertThat(world.get(0).roster)
        .isEqualTo(new Roster(1, world.stream().map(worker -> worker.self).toList()));
  }

  @Test
  void withoutItsFileItRecollectsEachGroupThoughItRestartsAgainHalfway() throws Exception {
    List<Worker> low = form(LOW);
    List<Worker> odd = form(ODD);
    Files.delete(folder.resolve("view"));
    restart();
    odd.forEach(Worker::recall);
    world.forEach(Worker::recall);
    restart();
    odd.forEach(Worker::dial);
    odd.get(0).loses(1);
    assertThat(odd.get(0).roster.ranks()).containsExactly(0);

    for (Worker worker : low) {
      assertThat(low.get(0).roster.view()).isEqualTo(1);
      worker.recall();
      low.get(0).loses(2);
    }
    assertThat(low.get(0).roster.ranks()).containsExactly(0, 1);
  }

  @Test
  void anElasticGroupWaitsForARankOfItsParentForHalfTheJoinTimeout() {
    Worker first = new Worker(ODD, 0).dial();
    pass(4 * TIMEOUT_NS);
    assertThat(first.roster).isNull();
    pass(2 * TIMEOUT_NS);
    assertThat(first.roster.ranks()).containsExactly(0);
  }

  @Test
  void oneThatHasClosedAGroupWaitsForItsEndAndThenFoundsTheNext() {
    List<Worker> odd = form(ODD);
    odd.get(0).close();
    Worker next = new Worker(ODD, 0);
    next.predecessor = odd.get(0).self.incarnation();
    assertThat(next.dial().verdicts).containsExactly(Verdict.BUSY);

    // The other worker dies before it has closed, and no member is left to report that.
    coordinator.hungUp(odd.get(1));
    pass(TIMEOUT_NS);
    next.dial();
    Worker restarted = new Worker(ODD, 1).dial();
    assertThat(next.roster).isEqualTo(new Roster(1, List.of(next.self, restarted.self)));
  }

  @Test
  void aGroupThatIsOnlyCutOffOutlastsAClaimToItsName() {
    List<Worker> odd = form(ODD);
    odd.forEach(coordinator::hungUp);
    pass(10 * TIMEOUT_NS);

    assertThat(new Worker(WORLD.subgroup("odd", List.of(0, 2)), 0).dial().verdicts)
        .containsExactly(Verdict.REFUSED);
    assertThat(odd).allSatisfy(worker -> assertThat(worker.dial().verdicts).isEmpty());
  }

  @Test
  void theGroupsOfAJobThatWasKilledWholeAreNotThoseOfTheNext() {
    Terms inner = LOW.subgroup("inner", List.of(0, 1));
    Stream.of(world, form(LOW), form(inner), form(ODD))
        .flatMap(List::stream)
        .forEach(coordinator::hungUp);
    pass(TIMEOUT_NS);
    List<Worker> next = form(new Terms(2, 2));
    Worker first = form(next.get(0).terms.subgroup("odd", List.of(1, 0))).get(0);
    pass(TIMEOUT_NS / 10);

    assertThat(first.roster.ranks()).containsExactly(0, 1);
    assertThat(coordinator.subgroups()).containsExactly("odd");
    restart();
    assertThat(coordinator.subgroups()).containsExactly("odd");
  }

  @Test
  void theNumberOfGroupsIsBoundedAndOneThatNobodyWaitsForIsForgotten() {
    List<Worker> waiting =
        IntStream.rangeClosed(0, Subgroups.MAX_GROUPS)
            .mapToObj(i -> new Worker(WORLD.subgroup("g" + i, List.of(0, 1)), 0).dial())
            .toList();
    assertThat(waiting.get(Subgroups.MAX_GROUPS - 1).verdicts).isEmpty();
    assertThat(waiting.get(Subgroups.MAX_GROUPS).verdicts).containsExactly(Verdict.REFUSED);

    waiting.forEach(coordinator::hungUp);
    coordinator.tick();
    assertThat(coordinator.subgroups()).isEmpty();
  }

  @Test
  void aMalformedApplicationIsRefusedBeforeItIsUsed() {
    for (Worker bad :
        List.of(
            new Worker(ODD, 2),
            new Worker(ODD, -1),
            new Worker(new Terms(2, 3, "g", List.of(0, 1)), 0),
            new Worker(new Terms(2, 1, "g", List.of(1, 1)), 0),
            new Worker(new Terms(2, 1, "g//h", List.of(0, 1)), 0))) {
      assertThatThrownBy(bad::dial).isInstanceOf(MalformedException.class);
    }
  }
}
