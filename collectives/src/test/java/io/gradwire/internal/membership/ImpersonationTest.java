package io.gradwire.internal.membership;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.internal.membership.CoordinatorMessage.Decision;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.transport.internal.trust.AllowList;
import io.gradwire.transport.internal.trust.KeyIdentity;
import io.gradwire.transport.internal.trust.TrustConfig;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** How the coordinator treats members that claim to be other members. */
class ImpersonationTest {
  private static final AgreedGroupSettings WORLD = new AgreedGroupSettings(3, 1);
  private static final long TIMEOUT_NS = 4_000_000_000L;
  private static final List<String> KEYS =
      Stream.generate(() -> KeyIdentity.generate().fingerprint()).limit(3).toList();

  @TempDir Path folder;
  private Coordinator coordinator;
  private List<Worker> members;

  private final class Worker implements Coordinator.Client {
    final List<Decision> decisions = new ArrayList<>();
    MembershipView membershipView;

    Worker(
        AgreedGroupSettings groupConfig, int rank, long incarnation, int key, boolean returning) {
      MemberInfo self = new MemberInfo(rank, incarnation, new HostPort("h", 1), "", KEYS.get(key));
      coordinator.onJoin(
          this,
          new CoordinatorMessage.Join(
              groupConfig,
              self,
              returning,
              0,
              true,
              TIMEOUT_NS,
              TIMEOUT_NS,
              0,
              CoordinatorMessage.ElectionKnowledge.NONE));
    }

    @Override
    public void send(CoordinatorMessage message) {
      membershipView =
          message instanceof CoordinatorMessage.ViewUpdate view
              ? view.membershipView()
              : membershipView;
    }

    @Override
    public void reject(Decision decision, String reason) {
      decisions.add(decision);
    }

    @Override
    public void abort() {
      throw new AssertionError("a member has lost its connection to another");
    }
  }

  private void start(List<String> lines) throws IOException {
    coordinator = Coordinator.standalone(new FileViewStore(folder.resolve("view"), "job"));
    AllowList list = new AllowList(Files.write(folder.resolve("allowed"), lines));
    coordinator.setTrust(new TrustConfig(KeyIdentity.generate(), list, false));
  }

  private void passSeconds(int seconds) {
    for (long ns = 0; ns < seconds * 1_000_000_000L; ns += Coordinator.TICK_NS) {
      coordinator.tick();
    }
  }

  @BeforeEach
  void form() throws IOException {
    start(KEYS);
    members = IntStream.range(0, 3).mapToObj(i -> new Worker(WORLD, i, 100 + i, i, false)).toList();
  }

  @Test
  void anothersIncarnationIsRefusedAfterARestartToo() throws IOException {
    assertThat(new Worker(WORLD, 1, 101, 2, true).decisions).containsExactly(Decision.REFUSED);
    start(KEYS);
    assertThat(new Worker(WORLD, 1, 101, 2, true).decisions).containsExactly(Decision.REFUSED);
    assertThat(new Worker(WORLD, 1, 101, 1, true).membershipView.members())
        .extracting(MemberInfo::key)
        .isEqualTo(KEYS);
  }

  @Test
  void onlyItsOwnKeyCanDeclareAnAbsentMemberDead() {
    coordinator.onDisconnect(members.get(1));
    passSeconds(2);

    new Worker(WORLD, 1, 7, 2, false);
    passSeconds(1);
    assertThat(members.get(0).membershipView.ranks()).containsExactly(0, 1, 2);

    new Worker(WORLD, 1, 8, 1, false);
    passSeconds(1);
    assertThat(members.get(0).membershipView.ranks()).containsExactly(0, 2);
  }

  @Test
  void aPlaceInASubgroupIsForTheKeyThatHasItInTheParent() {
    AgreedGroupSettings pair = WORLD.subgroup("pair", List.of(0, 1));

    assertThat(new Worker(pair, 1, 7, 2, false).decisions).containsExactly(Decision.BUSY);
    assertThat(new Worker(pair, 1, 8, 1, false).decisions).isEmpty();
  }

  @Test
  void aKeyThatWasRemovedWhileTheCoordinatorWasDownLosesItsPlace() throws IOException {
    start(KEYS.subList(0, 2));
    Worker first = new Worker(WORLD, 0, 100, 0, true);
    passSeconds(1);

    assertThat(first.membershipView.ranks()).containsExactly(0, 1);
  }

  @Test
  void aWorkerThatNamesNoRankGetsOneThatItsKeyMayHave() throws IOException {
    Files.delete(folder.resolve("view"));
    start(List.of(KEYS.get(0) + " rank=2", KEYS.get(1) + " rank=0", KEYS.get(2)));

    List<Worker> all =
        IntStream.range(0, 3).mapToObj(key -> new Worker(WORLD, -1, key, key, false)).toList();

    assertThat(all.get(0).membershipView.byRank())
        .extracting(MemberInfo::key)
        .containsExactly(KEYS.get(1), KEYS.get(2), KEYS.get(0));
  }
}
