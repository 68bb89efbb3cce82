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

/** Another incarnation: the link to it, and the latest that it has said. It outlasts views. */
final class Peer implements Tether.Receiver {
  /** Takes what peers send. */
  interface Listener {
    void message(Peer from, Message message);

    void signal(Peer from, Signal signal);

    /** A listener that keeps the letter retains it. */
    void letter(Peer from, Letter letter);

    /** There is no room for a letter that is arriving. */
    void noRoom(Peer from, Letter.Kind kind, UncheckedIOException cause);

    /** The most bytes that a letter's enclosures can have. */
    long letterLimit();

    void linkChanged();

    /** Something has arrived in a lane. */
    void arrived(Lane lane);
  }

  final Applicant applicant;
  final Tether tether;
  final Post post;
  final Lane lane;

  /**
   * Messages of rounds that this member has not come to, for want of their view or its recovery.
   */
  final Queue<Message> early = new ArrayDeque<>();

  /** Its place in the current view, or -1. */
  int index = -1;

  /** The first view that held both it and this worker, or the largest int. */
  int firstView = Integer.MAX_VALUE;

  Signal.@Nullable Report report;
  Signal.@Nullable Inquiry inquiry;
  Signal.@Nullable Abort abort;
  long confirmed;
  boolean saidFarewell;

  /** Whether it has taken each of the residuals that we sent it, as far as it has said. */
  final List<Boolean> receipts = new ArrayList<>();

  /** Whether the coordinator has lost it, and since when. */
  boolean absent;

  long absentSinceNs;

  private final Network network;
  private final Listener listener;

  @SuppressWarnings("NullAway") // The link, the post and the lane only use this peer later.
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

  /** Sends at once, whatever the window. */
  void send(Signal signal) {
    ByteBuf out = network.allocate(2 * Message.HEADER_BYTES);
    signal.write(out);
    tether.send(out);
    tether.flush();
  }

  /** Sends a message of a kind, whose {@code size} bytes {@code fill} writes straight into it. */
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

  /**
   * Why nothing more will come from it, as a clause that starts with its name; null if more may.
   */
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
