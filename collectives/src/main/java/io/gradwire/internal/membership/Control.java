package io.gradwire.internal.membership;

import io.gradwire.internal.wire.Fields;
import io.netty.buffer.ByteBuf;
import java.util.List;

/** The messages between a worker and the coordinator. Each is encoded as a type byte followed by its fields in order. */
public sealed interface Control {
  /** The first type byte, which is above those of the messages between members. */
  int FIRST_TYPE = 64;

  /**
   * A worker asks to join. This is the hello of its connection, or follows a {@link Preface}.
   * @param returning whether this incarnation may have asked before
   * @param view the newest view that it knows itself to be in, or 0
   * @param founder whether it may form a new group, as well as join a running one
   * @param peerTimeoutNs the worker's peer timeout, against which the coordinator measures its silence
   * @param joinTimeoutNs the worker's join timeout, within which the coordinator must stop waiting for others
   * @param predecessor the incarnation with which it closed the last sub-group of this name, which it must not rejoin; or 0
   */
  record Join(
      Terms terms,
      Applicant applicant,
      boolean returning,
      int view,
      boolean founder,
      long peerTimeoutNs,
      long joinTimeoutNs,
      long predecessor)
      implements Control {}

  /** The hello of a sub-group's worker, whose {@link Join} may be too long for a hello. */
  record Preface() implements Control {}

  /** The group has not formed yet. {@code trouble} describes a worker that was rejected, if any. */
  record Waiting(List<Integer> absent, String trouble) implements Control {}

  /** The newest view. A worker also sends it, in reply to {@link Verdict#RECALL}. */
  record View(Roster roster, Lobby lobby) implements Control {}

  /**
   * The membership state that can change without a new view.
   * @param visitors workers outside the view: joiners that are catching up, and leavers that are handing over residuals
   * @param absent the members that have no connection to the coordinator
   * @param barred the members whose keys have been revoked, and whose links must be closed at once
   */
  record Lobby(List<Applicant> visitors, List<Integer> absent, List<Integer> barred)
      implements Control {
    public static final Lobby EMPTY = new Lobby(List.of(), List.of(), List.of());
  }

  /** The coordinator's replies that carry only a text. The ordinal is the wire code. */
  enum Verdict {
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
    RECALL,
    /** The worker's key has been revoked. It must not retry. */
    BARRED
  }

  /** A decision, with its reason. */
  record Answer(Verdict verdict, String reason) implements Control {}

  /**
   * The state of a member's links to the other members of a view, as lists of ranks.
   * @param gone the peers that have aborted or closed their link gracefully
   * @param lost the peers whose link this member has given up on
   * @param shaky the peers whose link is down or silent, but may still recover
   */
  record Links(int view, List<Integer> gone, List<Integer> lost, List<Integer> shaky)
      implements Control {}

  /** A worker's statistics, which also serve as its heartbeat. A round trip of 0 means that none has been measured. */
  record Progress(
      long round,
      long bytesSent,
      long bytesReceived,
      long roundTripNs,
      List<Path> paths,
      Leader leader)
      implements Control {
    static final Progress NONE = new Progress(0, 0, 0, 0, List.of(), Leader.NONE);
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
  record Leader(long round, int rank, boolean finishedJob, boolean skippedExport) {
    public static final int NOBODY = -1;
    public static final Leader NONE = new Leader(-1, NOBODY, false, false);

    /** Returns the newer of two members' reports. */
    Leader orNewer(Leader heard) {
      boolean newer = heard.round > round || (heard.round == round && !finishedJob);
      return newer && heard.rank >= 0 ? heard : this;
    }
  }

  /** The higher ranks that a member reaches through one relay, or directly if {@code relay} is empty. */
  record Path(String relay, List<Integer> ranks) {}

  /** A joiner has caught up, and asks for a view that includes it. */
  record Enter() implements Control {}

  /** A worker gives up its rank. If {@code lingers}, it stays on the waiting list until it disconnects. */
  record Leave(boolean lingers, Leader leader) implements Control {}

  /** The hello of a status query. The reply is a {@link Status}. */
  record Query() implements Control {}

  /** The state of the world. While no group runs, {@code view} is 0 and {@code leader} is that of the last group. */
  record Status(String job, int size, int minMembers, int view, Leader leader, List<Row> rows)
      implements Control {}

  /** One worker in a status. */
  record Row(Applicant worker, String state, Progress progress) {}

  default byte[] encode() {
    return Fields.encode(out -> ControlCode.write(this, out));
  }

  static Control decode(ByteBuf bytes) {
    return ControlCode.read(new Fields(bytes));
  }
}
