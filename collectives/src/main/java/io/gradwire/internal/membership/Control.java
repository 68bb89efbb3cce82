package io.gradwire.internal.membership;

import io.gradwire.internal.wire.Fields;
import io.netty.buffer.ByteBuf;
import java.util.List;

/** The messages between a worker and the coordinator: a type byte, then the fields in order. */
public sealed interface Control {
  /** Where the type bytes start, above those of the messages between members. */
  int FIRST_TYPE = 64;

  /**
   * A worker applies. It is the greeting of its connection, or follows a {@link Preface}.
   *
   * @param returning whether this incarnation may have applied before
   * @param view the newest view that it knows itself to be in, or 0
   * @param founder whether it may start a group, as well as join a running one
   * @param peerTimeoutNs the worker's, by which the coordinator judges its silence
   * @param joinTimeoutNs the worker's, within which the coordinator must stop waiting for others
   * @param predecessor the incarnation with which it closed the last sub-group of this name, and so
   *     does not want that one again; or 0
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

  /** The greeting of a sub-group's worker, whose {@link Join} may be too long to be one. */
  record Preface() implements Control {}

  /** The group is not complete. {@code trouble} describes a worker that was turned away, if any. */
  record Waiting(List<Integer> absent, String trouble) implements Control {}

  /** The newest view. A worker also sends it, in answer to {@link Verdict#RECALL}. */
  record View(Roster roster, Lobby lobby) implements Control {}

  /**
   * What changes without a new view.
   *
   * @param visitors workers that are catching up in order to enter, or handing over after leaving
   * @param absent the members that have no connection to the coordinator
   * @param barred the members whose keys have been removed, and whose links must end at once
   */
  record Lobby(List<Applicant> visitors, List<Integer> absent, List<Integer> barred)
      implements Control {
    public static final Lobby EMPTY = new Lobby(List.of(), List.of(), List.of());
  }

  /** The coordinator's answers that carry no more than a text. Their places are their codes. */
  enum Verdict {
    /** This worker, or the whole group, is set up wrongly. */
    REFUSED,
    /** There is no place now; apply again. */
    BUSY,
    /** A living member holds the rank; apply again, in case it has only just died. */
    TAKEN,
    /** This incarnation has no place and never will; apply as a new one. */
    EVICTED,
    /** There is no group to join any more. */
    ENDED,
    /** The coordinator has lost its record, and asks for the worker's view. */
    RECALL,
    /** Its key has been removed; do not apply again. */
    BARRED
  }

  /** A verdict, with its reason. */
  record Answer(Verdict verdict, String reason) implements Control {}

  /**
   * A member's links to the other members of a view, by rank.
   *
   * @param gone those that have said goodbye
   * @param lost those that it has given up on
   * @param shaky those that are down or silent, but may yet recover
   */
  record Links(int view, List<Integer> gone, List<Integer> lost, List<Integer> shaky)
      implements Control {}

  /** A worker's figures, and its sign of life. A round trip of 0 has not been measured. */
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

    /** The newer of two members' reports. */
    Leader orNewer(Leader heard) {
      boolean newer = heard.round > round || (heard.round == round && !finishedJob);
      return newer && heard.rank >= 0 ? heard : this;
    }
  }

  /** The higher ranks to which a member's links are up through a relay, or for none directly. */
  record Path(String relay, List<Integer> ranks) {}

  /** A visitor has caught up, and asks for a view that holds it. */
  record Enter() implements Control {}

  /** A worker gives up its place. One that lingers stays a visitor until it hangs up. */
  record Leave(boolean lingers, Leader leader) implements Control {}

  /** An onlooker's greeting, which a {@link Status} answers. */
  record Query() implements Control {}

  /** How things stand. While there is no group, {@code view} is 0 and the leader the last one's. */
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
