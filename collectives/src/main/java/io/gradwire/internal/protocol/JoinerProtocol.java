package io.gradwire.internal.protocol;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.exchange.RoundRunner;
import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * The joiner's side of joining a running group: it loads snapshots from one donor, replays the
 * results that follow, and asks to join. {@link DonorProtocol} is the donor's side.
 */
final class JoinerProtocol {
  /**
   * After replaying this many results the joiner asks to join even if more keep coming, and the
   * group waits while it replays the rest.
   */
  private static final int MAX_REPLAYS = 1024;

  final RemotePeer donor;
  private final TransferableState transferableState;
  private final RoundSequencer sequencer;
  private final Queue<BulkMessage> queued = new ArrayDeque<>();
  private final Set<String> requestedModels = new HashSet<>();
  private final Set<String> loadedModels = new HashSet<>();
  private long queuedBytes;
  private int replays;
  private boolean busy;
  private @Nullable CallSignature joinPoint;
  private boolean hasTicket;
  private boolean failed;

  JoinerProtocol(RemotePeer donor, TransferableState transferableState, RoundSequencer sequencer) {
    this.donor = donor;
    this.transferableState = transferableState;
    this.sequencer = sequencer;
  }

  /** Queues a message for the caller's thread, which is the only one that may touch the models. */
  void receive(BulkMessage message) {
    queued.add(message.retain());
    queuedBytes += message.size();
    // If the program is busy elsewhere and this much has queued up, starting again from a new
    // snapshot is cheaper than replaying it.
    failed |=
        message.kind() == BulkMessage.Kind.TICKET_EXPIRED
            || queuedBytes > DonorProtocol.BACKLOG_BYTES + 4 * transferableState.maxBytes();
  }

  void discard() {
    queued.forEach(BulkMessage::release);
    queued.clear();
  }

  /** Whether this attempt to join has failed, so that a new incarnation must try again. */
  boolean hasFailed() {
    return failed;
  }

  boolean hasTicket() {
    return hasTicket;
  }

  /** Whether there may be more messages to process without waiting. */
  boolean isBusy() {
    return busy && !hasTicket;
  }

  /**
   * Processes one queued message. Returns whether the models have caught up with the messages
   * received so far.
   */
  boolean catchUp(MemberInfo self) {
    List<String> models = transferableState.models();
    for (String model : models) {
      if (requestedModels.add(model)) {
        donor.send(new PeerMessage.ModelRequest(model));
      }
    }
    BulkMessage message = queued.poll();
    busy = message != null;
    if (message != null) {
      queuedBytes -= message.size();
      try {
        handle(message, self);
      } catch (MalformedMessageException e) {
        throw RoundRunner.protocolError("cannot join: " + donor.memberInfo, e);
      } finally {
        message.release();
      }
    }
    return loadedModels.containsAll(models) && (message == null || replays >= MAX_REPLAYS);
  }

  void requestJoin(CallSignature call, boolean wasEvicted) {
    if (joinPoint == null) {
      joinPoint = call;
      donor.send(new PeerMessage.JoinRequest(call.title(), call.hash(), wasEvicted));
    }
  }

  private void handle(BulkMessage message, MemberInfo self) {
    WireReader in = message.header();
    if (message.kind() == BulkMessage.Kind.TICKET && joinPoint != null) {
      long finished = in.readLong();
      int lastView = in.readInt();
      Map<String, byte[]> ticket = new HashMap<>();
      in.readList(() -> Map.entry(in.readText(), in.readBytes()))
          .forEach(entry -> ticket.put(entry.getKey(), entry.getValue()));
      transferableState.applyTicket(ticket);
      sequencer.startAt(finished, lastView);
      hasTicket = true;
    } else if (message.kind() == BulkMessage.Kind.CALL_MISMATCH && joinPoint != null) {
      throw mismatch(joinPoint, self, CallSignature.decode(in.readBytes()));
    } else if (message.kind() == BulkMessage.Kind.FAILURE) {
      throw new GroupLostException(
          "cannot join: " + donor.memberInfo + " cannot send the model, since " + in.readText());
    } else if (message.kind() != BulkMessage.Kind.TICKET_EXPIRED) {
      handleModelMessage(message, in.readText(), in, self);
    }
  }

  private void handleModelMessage(
      BulkMessage message, String model, WireReader in, MemberInfo self) {
    if (!transferableState.hasModel(model)) {
      // The model's replica has been closed, and a new one with the same name must start from a new
      // snapshot.
      failed = true;
    } else if (message.kind() == BulkMessage.Kind.MODEL_SIGNATURE) {
      CallSignature signature = transferableState.describe(model);
      CallSignature theirs = CallSignature.decode(in.readBytes());
      if (theirs.hash() != signature.hash()) {
        throw mismatch(signature, self, theirs);
      }
    } else if (message.kind() == BulkMessage.Kind.SNAPSHOT) {
      transferableState.load(model, message.payload());
      loadedModels.add(model);
    } else if (message.kind() == BulkMessage.Kind.REPLAY && loadedModels.contains(model)) {
      transferableState.replay(model, in.readBytes(), RoundResult.read(in, message.payloads()));
      replays++;
    } else {
      throw new MalformedMessageException("sent a " + message.kind() + " out of turn");
    }
  }

  private MismatchException mismatch(CallSignature ours, MemberInfo self, CallSignature theirs) {
    return new MismatchException(
        "cannot join: "
            + ours.describeDifference(self.toString(), donor.memberInfo.toString(), theirs));
  }

  /** Describes what the joiner is waiting for, for an error message. */
  String describeWait() {
    List<String> missing =
        requestedModels.stream().filter(model -> !loadedModels.contains(model)).toList();
    if (!missing.isEmpty()) {
      return donor.memberInfo
          + " has not sent \""
          + missing.get(0)
          + "\", which it does in that replica's next step";
    }
    if (hasTicket) {
      return "the coordinator has not admitted this worker";
    }
    return "the running group has not come to this join point; give reducers the same names on"
        + " every rank, and leave out those that the group has finished with";
  }
}
