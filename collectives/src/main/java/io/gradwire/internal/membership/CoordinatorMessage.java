package io.gradwire.internal.membership;

import io.gradwire.internal.settings.ConnectionSettings;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.telemetry.TrainingProgress;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.RecordCodec;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.BitSet;
import java.util.List;
import java.util.Locale;

/** The messages between a worker and the coordinator. {@link RecordCodec} describes their bytes. */
public sealed interface CoordinatorMessage {
  /** The first type byte, which is above those of the messages between members. */
  int FIRST_TYPE = 64;

  RecordCodec<CoordinatorMessage> CODEC =
      new RecordCodec<>(
          FIRST_TYPE,
          List.of(
              Join.class,
              Waiting.class,
              ViewUpdate.class,
              WaitingList.class,
              Reply.class,
              LinkReport.class,
              Progress.class,
              ReadyToJoin.class,
              Leave.class,
              StatusRequest.class,
              Status.class,
              DeferredJoin.class,
              Elected.class,
              Redirect.class));

  /**
   * A worker asks to join. This is the hello of its connection, or follows a {@link DeferredJoin}.
   *
   * @param reconnecting whether this incarnation may have asked before
   * @param view the newest view that it knows itself to be in, or 0
   * @param mayFormGroup whether it may form a new group, as well as join a running one
   * @param peerTimeoutNs the worker's peer timeout, against which the coordinator measures its
   *     silence
   * @param joinTimeoutNs the worker's join timeout, within which the coordinator must stop waiting
   *     for others
   * @param predecessor the incarnation with which it closed the last sub-group of this name, which
   *     it must not rejoin; or 0
   * @param election what the worker knows of elections
   */
  record Join(
      AgreedGroupSettings groupConfig,
      MemberInfo memberInfo,
      boolean reconnecting,
      int view,
      boolean mayFormGroup,
      long peerTimeoutNs,
      long joinTimeoutNs,
      long predecessor,
      ElectionKnowledge election)
      implements CoordinatorMessage, RecordCodec.Validated {
    @Override
    public void validate() {
      if (groupConfig.isSubgroup()
          && (memberInfo.rank() < 0 || memberInfo.rank() >= groupConfig.size())) {
        throw new MalformedMessageException("sent a rank beyond its group");
      }
    }

    /** This request, with what the coordinator knows of its sender. */
    public Join from(MemberInfo sender) {
      return new Join(
          groupConfig,
          sender,
          reconnecting,
          view,
          mayFormGroup,
          peerTimeoutNs,
          joinTimeoutNs,
          predecessor,
          election);
    }
  }

  /**
   * A worker's part in elections.
   *
   * @param node the worker's own node, if it can be elected
   * @param bound whether it accepts no coordinator of another journal
   * @param term the latest election of that journal that it has heard of. An earlier coordinator
   *     must not answer it.
   */
  record ElectionKnowledge(long node, long journal, boolean bound, int term) {
    public static final ElectionKnowledge NONE =
        new ElectionKnowledge(NodeContact.NO_NODE, 0, false, 0);
  }

  /** An elected coordinator sends this before any view, and whenever the voters change. */
  record Elected(ElectionResult result) implements CoordinatorMessage {}

  /** The final reply of a node that is not the coordinator. It has not acted on the request. */
  record Redirect(long node, boolean votes, ElectionResult latest, String reason)
      implements CoordinatorMessage {}

  /**
   * The hello of a worker whose {@link Join} follows as a message. A sub-group's may be too long
   * for a hello, and a {@link ParallelDial} would deliver it twice.
   */
  record DeferredJoin() implements CoordinatorMessage {}

  /**
   * The group has not formed yet. {@code lastRejection} describes a worker that was rejected, if
   * any.
   */
  record Waiting(List<Integer> absent, String lastRejection) implements CoordinatorMessage {}

  /** The newest view. A worker also sends it, in reply to {@link Decision#SEND_VIEW}. */
  record ViewUpdate(MembershipView membershipView, WaitingList waitingList)
      implements CoordinatorMessage {}

  /**
   * The membership state that can change without a new view.
   *
   * @param nonMembers workers outside the view: joiners that are catching up, and leavers that are
   *     handing over residuals
   * @param absent the members that have no connection to the coordinator
   * @param revoked the members whose keys have been revoked, and whose links must be closed at once
   */
  record WaitingList(List<MemberInfo> nonMembers, List<Integer> absent, List<Integer> revoked)
      implements CoordinatorMessage {
    public static final WaitingList EMPTY = new WaitingList(List.of(), List.of(), List.of());
  }

  /** The coordinator's replies that carry only a text. The ordinal is the wire code. */
  enum Decision {
    /** This worker, or the whole group, is misconfigured. */
    REFUSED,
    /** The worker cannot be admitted now, and should retry. */
    BUSY,
    /** A live member holds the rank. The worker should retry, in case that member has just died. */
    TAKEN,
    /** This incarnation will never be admitted. The worker should retry with a new one. */
    EVICTED,
    /** There is no group to join any more. */
    ENDED,
    /** The coordinator has lost its stored view, and asks for the worker's. */
    SEND_VIEW,
    /** The worker's key has been revoked. It must not retry. */
    REVOKED
  }

  /** A decision, with its reason. */
  record Reply(Decision decision, String reason) implements CoordinatorMessage {}

  /**
   * The state of a member's links to the other members of a view, as lists of ranks.
   *
   * @param gone the peers that have aborted or closed their link gracefully
   * @param lost the peers whose link this member has given up on
   * @param unstable the peers whose link is down or silent, but may still recover
   */
  record LinkReport(int view, List<Integer> gone, List<Integer> lost, List<Integer> unstable)
      implements CoordinatorMessage {}

  /**
   * A worker's statistics, which also serve as its heartbeat. A round trip of 0 means that none has
   * been measured.
   */
  record Progress(
      long round,
      long bytesSent,
      long bytesReceived,
      long roundTripNs,
      List<RelayPath> paths,
      LeaderReport leader,
      TrainingProgress training)
      implements CoordinatorMessage, RecordCodec.Validated {
    static final Progress NONE =
        new Progress(0, 0, 0, 0, List.of(), LeaderReport.NONE, TrainingProgress.NONE);

    @Override
    public void validate() {
      if (paths.size() > ConnectionSettings.MAX_RELAYS + 1
          || paths.stream()
              .anyMatch(
                  path ->
                      path.relay.length() > HostPort.MAX_CHARS
                          || path.rankSet.length() > WorkerSettings.MAX_SIZE)) {
        throw new MalformedMessageException("sent impossible paths");
      }
      if (!training.isPossible()) {
        throw new MalformedMessageException("sent an impossible step, epoch or rate");
      }
    }
  }

  /**
   * Which rank leads a group after so many rounds.
   *
   * @param round orders the reports; workers of servers add the view, since their steps are no
   *     rounds
   * @param finishedJob whether it has closed as the one that exports the model
   * @param skippedExport whether a worker's program was told after its last step that it does not
   *     lead. A report says that of its sender, and a {@link Status} of the leader.
   */
  record LeaderReport(long round, int rank, boolean finishedJob, boolean skippedExport) {
    public static final int NOBODY = -1;
    public static final LeaderReport NONE = new LeaderReport(-1, NOBODY, false, false);

    /** Returns the newer of two members' reports. */
    LeaderReport orNewer(LeaderReport other) {
      boolean newer = other.round > round || (other.round == round && !finishedJob);
      return newer && other.rank >= 0 ? other : this;
    }
  }

  /**
   * The higher ranks that a member reaches through one relay, or directly if {@code relay} is
   * empty. They are bits, so that the status of the largest group fits one message.
   */
  record RelayPath(String relay, BitSet rankSet) {
    public RelayPath(String relay, List<Integer> ranks) {
      this(relay, new BitSet());
      ranks.forEach(rankSet::set);
    }

    public List<Integer> ranks() {
      return rankSet.stream().boxed().toList();
    }
  }

  /** A joiner has caught up, and asks for a view that includes it. */
  record ReadyToJoin() implements CoordinatorMessage {}

  /**
   * A worker gives up its rank. If {@code handsOver}, it stays on the waiting list until it
   * disconnects.
   */
  record Leave(boolean handsOver, LeaderReport leader) implements CoordinatorMessage {}

  /** The hello of a status query. The reply is a {@link Status}. */
  record StatusRequest() implements CoordinatorMessage {}

  /**
   * The state of the world. While no group runs, {@code view} is 0 and {@code leader} is that of
   * the last group.
   *
   * @param voters if the members elect the coordinator, the ranks that vote, the coordinator first
   */
  record Status(
      String job,
      int size,
      int minMembers,
      int view,
      LeaderReport leader,
      List<WorkerStatus> workerStatus,
      List<Integer> voters)
      implements CoordinatorMessage {}

  /** One worker in a status. */
  record WorkerStatus(MemberInfo worker, WorkerState state, Progress progress) {}

  /** A worker's standing in a status. The ordinal is the code on the wire. */
  enum WorkerState {
    WAITING,
    JOINING,
    MEMBER,
    /** A member that the coordinator has lost contact with. */
    SILENT,
    LEAVING,
    LEFT;

    public boolean isMember() {
      return this == MEMBER || this == SILENT;
    }

    /** Returns the word that {@code gradwire status} prints. */
    @Override
    public String toString() {
      return name().toLowerCase(Locale.ROOT);
    }
  }

  default byte[] encode() {
    return CODEC.encode(this);
  }

  static CoordinatorMessage decode(ByteBuf bytes) {
    return CODEC.decode(new WireReader(bytes));
  }
}
