package io.gradwire.internal.membership;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.internal.membership.CoordinatorMessage.LeaderReport;
import io.gradwire.internal.membership.CoordinatorMessage.Progress;
import io.gradwire.internal.membership.CoordinatorMessage.RelayPath;
import io.gradwire.internal.membership.CoordinatorMessage.ViewUpdate;
import io.gradwire.internal.membership.CoordinatorMessage.WaitingList;
import io.gradwire.internal.membership.CoordinatorMessage.WorkerState;
import io.gradwire.internal.membership.CoordinatorMessage.WorkerStatus;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.telemetry.TrainingProgress;
import io.gradwire.internal.wire.MalformedMessageException;
import io.netty.buffer.Unpooled;
import java.util.Arrays;
import java.util.List;
import org.junit.jupiter.api.Test;

class CoordinatorMessageTest {
  private static final MemberInfo MEMBER =
      new MemberInfo(1, -7, new HostPort("::1", 80), "lab", "key");
  private static final AgreedGroupSettings SUBGROUP =
      new AgreedGroupSettings(4, 3).subgroup("row", List.of(3, 0));

  private static CoordinatorMessage decode(byte[] bytes) {
    return CoordinatorMessage.decode(Unpooled.wrappedBuffer(bytes));
  }

  private static CoordinatorMessage join(AgreedGroupSettings config, MemberInfo member) {
    return new CoordinatorMessage.Join(
        config, member, true, 2, false, 3, 4, 5, CoordinatorMessage.ElectionKnowledge.NONE);
  }

  private static Progress progress(List<Integer> ranks) {
    return new Progress(
        1,
        2,
        3,
        4,
        List.of(new RelayPath("relay:1", ranks)),
        LeaderReport.NONE,
        new TrainingProgress(5, 6, 7.5));
  }

  @Test
  void everyKindOfMessageArrivesWholeOrIsRejected() {
    WaitingList waiting = new WaitingList(List.of(MEMBER), List.of(2), List.of(3));
    WorkerStatus worker = new WorkerStatus(MEMBER, WorkerState.SILENT, progress(List.of(0, 511)));
    List<CoordinatorMessage> messages =
        List.of(
            join(SUBGROUP, MEMBER),
            new CoordinatorMessage.DeferredJoin(),
            new CoordinatorMessage.Waiting(List.of(0, 2), "été"),
            new ViewUpdate(new MembershipView(3, List.of(MEMBER)), waiting),
            waiting,
            new CoordinatorMessage.Reply(CoordinatorMessage.Decision.REVOKED, "why"),
            new CoordinatorMessage.LinkReport(1, List.of(2), List.of(), List.of(3, 4)),
            progress(List.of()),
            new CoordinatorMessage.ReadyToJoin(),
            new CoordinatorMessage.Leave(true, new LeaderReport(9, 1, true, false)),
            new CoordinatorMessage.StatusRequest(),
            new CoordinatorMessage.Status(
                "job", 4, 2, 7, LeaderReport.NONE, List.of(worker), List.of(2)),
            new CoordinatorMessage.Elected(ElectionResult.NONE),
            new CoordinatorMessage.Redirect(
                5,
                true,
                new ElectionResult(
                    1,
                    2,
                    3,
                    List.of(new NodeContact(4, MEMBER.address(), "key")),
                    true,
                    MEMBER.address()),
                "why"));

    assertThat(messages).hasSameSizeAs(CoordinatorMessage.class.getPermittedSubclasses());
    for (CoordinatorMessage message : messages) {
      byte[] bytes = message.encode();
      assertThat(decode(bytes)).isEqualTo(message);
      for (int length = 0; length < bytes.length; length++) {
        byte[] cut = Arrays.copyOf(bytes, length);
        assertThatThrownBy(() -> decode(cut)).isInstanceOf(MalformedMessageException.class);
      }
    }
  }

  @Test
  void impossibleValuesAreRejected() {
    for (CoordinatorMessage message :
        List.of(
            join(new AgreedGroupSettings(513, 1), MEMBER),
            join(new AgreedGroupSettings(4, 1, "row", List.of(0, 1)), MEMBER),
            join(SUBGROUP, MEMBER.withRank(2)),
            join(SUBGROUP, MEMBER.withAddress(new HostPort("a b", 1))),
            new ViewUpdate(new MembershipView(1, List.of(MEMBER, MEMBER)), WaitingList.EMPTY),
            new Progress(
                0, 0, 0, 0, List.of(), LeaderReport.NONE, new TrainingProgress(1, 1, Double.NaN)),
            progress(List.of(512)))) {
      assertThatThrownBy(() -> decode(message.encode()), "%s", message)
          .isInstanceOf(MalformedMessageException.class);
    }
  }

  @Test
  void aPeersTextCannotControlATerminal() {
    byte[] bytes = new CoordinatorMessage.Waiting(List.of(), "a\u001b[2J\u009b2J").encode();

    assertThat(decode(bytes)).isEqualTo(new CoordinatorMessage.Waiting(List.of(), "a?[2J?2J"));
  }
}
