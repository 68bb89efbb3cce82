package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.exchange.Message;
import io.gradwire.internal.membership.Applicant;
import io.gradwire.internal.mesh.Mesh;
import io.gradwire.internal.mesh.Tether;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.internal.wire.Network;
import io.gradwire.transport.internal.Parcel;
import io.netty.buffer.ByteBuf;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** Another worker's incarnation as this worker sees it: the link to it, and its latest protocol messages. It is kept across views. */
final class Peer implements Tether.Receiver {
  /** Receives what peers send. */
  interface Listener {
    void message(Peer from, Message message);

    void signal(Peer from, Signal signal);

    /** A listener that keeps the message must retain it. */
    void letter(Peer from, Letter letter);

    /** There is no memory or disk space for an incoming bulk message. */
    void noRoom(Peer from, Letter.Kind kind, UncheckedIOException cause);

    /** Returns the largest allowed size of a bulk message's payloads. */
    long letterLimit();

    void linkChanged();

    /** A transfer queue has received something. */
    void arrived(Lane lane);
  }

  final Applicant applicant;
  final Tether tether;
  final Post post;
  final Lane lane;

  /** Round messages that came early, before this member had installed their view or finished its recovery. */
  final Queue<Message> early = new ArrayDeque<>();

  /** The peer's index in the current view, or -1. */
  int index = -1;

  /** The first view that included both the peer and this worker, or {@code Integer.MAX_VALUE}. */
  int firstView = Integer.MAX_VALUE;

  Signal.@Nullable Report report;
  Signal.@Nullable Inquiry inquiry;
  Signal.@Nullable Abort abort;
  long confirmed;
  boolean saidFarewell;

  /** Whether the peer has accepted each of the residuals that we sent it, as far as it has replied. */
  final List<Boolean> receipts = new ArrayList<>();

  /** Whether the peer is disconnected from the coordinator. */
  boolean absent;

  long absentSinceNs;

  private final Network network;
  private final Listener listener;

  @SuppressWarnings("NullAway") // The link, the bulk stream and the transfer queue do not use this peer during construction.
  Peer(
      Applicant self,
      Applicant applicant,
      Mesh mesh,
      Network network,
      FrameSpool spool,
      Listener listener) {
    this.applicant = applicant;
    this.network = network;
    this.listener = listener;
    post = new Post(this, spool);
    lane = new Lane(this, network);
    tether = mesh.link(self, applicant, this);
  }

  /** Sends at once, regardless of flow control. */
  void send(Signal signal) {
    ByteBuf out = network.allocate(2 * Message.HEADER_BYTES);
    signal.write(out);
    tether.send(out);
    tether.flush();
  }

  /** Sends a message of the given kind. {@code fill} writes its {@code size} bytes directly into the buffer. */
  void send(int kind, int size, Consumer<ByteBuffer> fill) {
    ByteBuf out = Message.header(network.allocate(Message.HEADER_BYTES + size), kind, 0, 0, 0);
    try {
      fill.accept(out.nioBuffer(Message.HEADER_BYTES, size));
    } catch (RuntimeException e) {
      out.release();
      throw e;
    }
    tether.send(out.writerIndex(Message.HEADER_BYTES + size));
    tether.flush();
  }

  /** Returns why nothing more will come from the peer, as a clause that starts with its name, or null if more may come. */
  @Nullable String loss() {
    if (abort != null) {
      return applicant + " left the group after this: " + abort.reason();
    }
    return tether.loss() == null ? null : applicant + " " + tether.loss();
  }

  @Override
  public void received(Parcel parcel) {
    int kind = parcel.bytes().getUnsignedByte(parcel.bytes().readerIndex());
    try {
      if (Message.isKind(kind)) {
        listener.message(this, Message.read(parcel));
      } else {
        receiveOther(kind, parcel);
      }
    } catch (MalformedException e) {
      tether.lose(e.phrase());
    }
  }

  private void receiveOther(int kind, Parcel parcel) {
    try (parcel) {
      if (kind == Signal.PIECE) {
        receivePiece(parcel.bytes());
        return;
      }
      if (kind == Signal.GOODS) {
        lane.receive(parcel.bytes());
        listener.arrived(lane);
        return;
      }
      Signal signal = Signal.read(new Fields(parcel.bytes()));
      if (signal instanceof Signal.Consignment consignment) {
        lane.hear(consignment);
        listener.arrived(lane);
      } else if (signal instanceof Signal.Reminder reminder) {
        lane.hear(reminder);
        listener.arrived(lane);
      } else if (signal instanceof Signal.Room room) {
        lane.hear(room);
      } else if (signal instanceof Signal.Envelope envelope) {
        openLetter(envelope);
      } else {
        listener.signal(this, signal);
      }
    }
  }

  private void openLetter(Signal.Envelope envelope) {
    try {
      if (!post.open(envelope, listener.letterLimit()) && envelope.kind() == Letter.Kind.BEQUEST) {
        send(new Signal.Receipt(false));
      }
    } catch (UncheckedIOException e) {
      listener.noRoom(this, envelope.kind(), e);
    }
  }

  private void receivePiece(ByteBuf piece) {
    Letter letter = null;
    try {
      letter = post.receive(piece);
    } catch (UncheckedIOException e) {
      listener.noRoom(this, requireNonNull(post.dropIncoming()), e);
    }
    if (letter != null) {
      try {
        listener.letter(this, letter);
      } finally {
        letter.release();
      }
    }
  }

  @Override
  public void changed() {
    listener.linkChanged();
  }

  void discard() {
    post.cancel();
    post.dropIncoming();
    early.forEach(Message::discard);
    early.clear();
  }
}
