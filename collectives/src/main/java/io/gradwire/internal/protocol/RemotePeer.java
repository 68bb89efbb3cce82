package io.gradwire.internal.protocol;

import io.gradwire.compress.Frame;
import io.gradwire.internal.exchange.RoundMessage;
import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.mesh.LinkMesh;
import io.gradwire.internal.mesh.ReliableLink;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.StreamId;
import io.netty.buffer.ByteBuf;
import java.io.UncheckedIOException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/**
 * Another worker's incarnation as this worker sees it: the link to it, and its latest protocol
 * messages. It is kept across views.
 */
final class RemotePeer implements ReliableLink.Receiver {
  /** Receives what peers send. */
  interface Listener {
    void onRoundMessage(RemotePeer from, RoundMessage message);

    void onPeerMessage(RemotePeer from, PeerMessage message);

    /** A listener that keeps the message must retain it. */
    void onBulkMessage(RemotePeer from, BulkMessage message);

    /** There is no memory or disk space for an incoming bulk message. */
    void onStorageFailure(RemotePeer from, boolean isHandover, UncheckedIOException cause);

    /** Returns the largest allowed size of a bulk message's payloads. */
    long bulkLimitBytes();

    void onLinkChange();

    /** A transfer queue has received something. */
    void onTransferData(PeerTransferQueue transferQueue);
  }

  final MemberInfo memberInfo;
  final ReliableLink link;
  final BulkStream bulkStream;
  final PeerTransferQueue transferQueue;

  /**
   * Round messages that came early, before this member had installed their view or finished its
   * recovery.
   */
  final Queue<RoundMessage> earlyMessages = new ArrayDeque<>();

  /** The peer's index in the current view, or -1. */
  int index = -1;

  /** The first view that included both the peer and this worker, or {@code Integer.MAX_VALUE}. */
  int firstView = Integer.MAX_VALUE;

  PeerMessage.@Nullable ViewReport viewReport;
  PeerMessage.@Nullable ConfirmRequest confirmRequest;
  PeerMessage.@Nullable Abort abort;
  long confirmedSerial;
  boolean sentLeaveNotice;

  /**
   * Whether the peer has accepted each of the residuals that we sent it, as far as it has replied.
   */
  final List<Boolean> handoverAcks = new ArrayList<>();

  /** Whether the peer is disconnected from the coordinator. */
  boolean absent;

  long absentSinceNs;

  private final ProtocolEnvironment environment;
  private final Listener listener;

  /** For each stream, how many copies it has delivered of messages that follow all streams. */
  private final long[] copiesReceived = new long[StreamId.ALL.size()];

  @SuppressWarnings(
      "NullAway") // The link, the bulk stream and the transfer queue do not use this peer during
  // construction.
  RemotePeer(
      MemberInfo self,
      MemberInfo memberInfo,
      LinkMesh mesh,
      ProtocolEnvironment environment,
      FrameSpool spool,
      Listener listener) {
    this.memberInfo = memberInfo;
    this.environment = environment;
    this.listener = listener;
    bulkStream = new BulkStream(this, environment, spool, listener);
    transferQueue = new PeerTransferQueue(this, environment);
    link = mesh.addLink(self, memberInfo, this);
  }

  /**
   * Sends at once, regardless of flow control. A message that follows all streams is sent on each
   * of them, and takes effect when its last copy arrives.
   */
  void send(PeerMessage message) {
    if (message.followsAllStreams()) {
      StreamId.ALL.forEach(stream -> send(stream, message));
    } else {
      send(StreamId.MAIN, message);
    }
  }

  void send(StreamId stream, PeerMessage message) {
    link.send(stream, message.encode(environment));
    link.flush();
  }

  /** Sends the next chunk of a transfer. */
  void sendTransferChunk(Frame chunk) {
    int size = (int) chunk.size();
    ByteBuf out =
        RoundMessage.writeHeader(
            environment.allocate(RoundMessage.HEADER_BYTES + size),
            PeerMessage.TRANSFER_CHUNK,
            0,
            0,
            0);
    try {
      chunk.read(0, out.nioBuffer(RoundMessage.HEADER_BYTES, size));
    } catch (RuntimeException e) {
      out.release();
      throw e;
    }
    link.send(StreamId.SENDS, out.writerIndex(RoundMessage.HEADER_BYTES + size));
    link.flush();
  }

  /** Orders the peers by rank, starting after {@code self} and wrapping around. */
  int ranksAfter(MemberInfo self) {
    return Math.floorMod(memberInfo.rank() - self.rank(), WorkerSettings.MAX_SIZE);
  }

  /**
   * Returns why nothing more will come from the peer, as a clause that starts with its name, or
   * null if more may come.
   */
  @Nullable String lossReason() {
    if (abort != null) {
      return memberInfo + " left the group after this: " + abort.reason();
    }
    return link.lossReason() == null ? null : memberInfo + " " + link.lossReason();
  }

  @Override
  public void onMessage(InboundMessage message) {
    int kind = message.bytes().getUnsignedByte(message.bytes().readerIndex());
    try {
      if (RoundMessage.isKind(kind)) {
        listener.onRoundMessage(this, RoundMessage.read(message));
      } else if (ReadAheadBuffer.isKind(kind)) {
        transferQueue.received.add(kind, message);
        listener.onTransferData(transferQueue);
      } else {
        consume(kind, message);
      }
    } catch (MalformedMessageException e) {
      link.giveUp(e.messageWithRemedy());
    }
  }

  private void consume(int kind, InboundMessage message) {
    try (message) {
      if (BulkStream.isKind(kind)) {
        bulkStream.receive(message.bytes());
        return;
      }
      PeerMessage peerMessage = PeerMessage.read(new WireReader(message.bytes()));
      if (peerMessage instanceof PeerMessage.ReceiveReminder reminder) {
        transferQueue.onMessage(reminder);
        listener.onTransferData(transferQueue);
      } else if (!peerMessage.followsAllStreams() || isLastCopy(message.stream())) {
        listener.onPeerMessage(this, peerMessage);
      }
    }
  }

  private boolean isLastCopy(StreamId stream) {
    long count = ++copiesReceived[stream.code];
    return Arrays.stream(copiesReceived).allMatch(other -> other >= count);
  }

  @Override
  public void onStateChange() {
    listener.onLinkChange();
  }

  void discard() {
    bulkStream.cancel();
    bulkStream.dropIncoming();
    transferQueue.received.copyAll();
    earlyMessages.forEach(RoundMessage::discard);
    earlyMessages.clear();
  }
}
