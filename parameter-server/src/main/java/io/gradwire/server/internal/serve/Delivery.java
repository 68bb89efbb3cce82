package io.gradwire.server.internal.serve;

import io.gradwire.compress.Frame;
import io.gradwire.internal.wire.Network;
import io.gradwire.server.internal.state.Ledger;
import io.gradwire.server.internal.wire.Bodies;
import io.gradwire.server.internal.wire.Envelope;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Want;
import io.gradwire.transport.internal.Connection;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/** Sends one reply to a client as fast as the connection accepts it: attachments, then values or deltas, then the answer. It holds a position in the tensor's data and no copy, so a slow client costs the server no memory. If the delta log drops an entry that is still needed, the subclass falls back to the current data. */
abstract class Delivery {
  private final Deque<Envelope> opening = new ArrayDeque<>();
  private Reply.Answer answer;
  private String phrase = "";
  private @Nullable Envelope current;
  private BooleanSupplier intact = () -> true;
  private boolean answering;

  Delivery(Reply.Answer answer) {
    this.answer = answer;
  }

  static Delivery of(Reply.Answer answer, String phrase) {
    Delivery plain =
        new Delivery(answer) {
          @Override
          @Nullable Envelope next() {
            return null;
          }
        };
    plain.phrase = phrase;
    return plain;
  }

  /** Creates a reply with the tensor data that the client asked for. */
  static Delivery of(Reply.Answer answer, Ledger ledger, Want want) {
    if (want.kind() == Want.Kind.NOTHING) {
      return of(answer, "");
    }
    return ledger.title().declaration().isReplaced()
        ? new RoundsDelivery(answer, ledger.values().history(), want)
        : new ValuesDelivery(answer, ledger, want);
  }

  /** Adds an attachment, which is sent before the tensor data. */
  final Delivery enclosing(Reply.Kind kind, long version, byte[] bytes) {
    return enclosing(kind, version, Bodies.of(bytes));
  }

  final Delivery enclosing(Reply.Kind kind, long version, Frame body) {
    opening.add(enclosure(kind, version, body));
    return this;
  }

  static Envelope enclosure(Reply.Kind kind, long version, Frame body) {
    return new Envelope(new Reply.Enclosure(kind, version)::write, body);
  }

  /** Returns the next message to send, or null when only the answer is left. */
  abstract @Nullable Envelope next();

  /** Called when the message that {@link #next} last returned became invalid before it was fully sent. */
  void lost() {}

  /** Sets the condition under which the body that {@link #next} is about to return stays unchanged. */
  final void validWhile(BooleanSupplier holds) {
    intact = holds;
  }

  final void conclude(Reply.Status status, long version, boolean exact) {
    answer = answer.with(status, version, exact);
  }

  /** Queues as much as the connection accepts, and returns whether the whole reply has been queued. */
  final boolean pump(Connection connection, Network network) {
    while (connection.isWritable()) {
      if (current != null && !intact.getAsBoolean()) {
        current = null;
        lost();
      }
      if (current == null) {
        intact = () -> true;
        current = opening.isEmpty() ? next() : opening.remove();
      }
      if (current == null) {
        answering = true;
        current = new Envelope(answer::write, Bodies.of(phrase));
      }
      current.sendNext(connection, network);
      if (current.isSent()) {
        current = null;
        if (answering) {
          return true;
        }
      }
    }
    return false;
  }
}
