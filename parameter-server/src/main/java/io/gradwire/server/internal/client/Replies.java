package io.gradwire.server.internal.client;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.server.internal.terms.Declaration;
import io.gradwire.server.internal.wire.Envelope;
import io.gradwire.server.internal.wire.Reply;
import io.netty.buffer.ByteBuf;
import org.jspecify.annotations.Nullable;

/** Reassembles the replies on one connection of a {@link Line}, each from a header and the chunks of its body. */
final class Replies {
  private final PagedFrame words = new PagedFrame();
  private @Nullable Reply head;
  private PagedFrame body = words;
  private long received;

  /** Whether the link handles this reply itself. Other replies go to its sink. */
  static boolean isForLine(Reply reply) {
    return reply instanceof Reply.Answer
        || (reply instanceof Reply.Enclosure enclosure
            && (enclosure.kind() == Reply.Kind.NOTICE
                || enclosure.kind() == Reply.Kind.DECLARATION));
  }

  /**
   * Reads a message, and returns whether it completes a reply. A new header discards an unfinished body, which the server has abandoned.
   * @param sink null unless a pending request may bring values or attachments
   */
  boolean read(ByteBuf bytes, Line.@Nullable Sink sink) {
    Fields in = new Fields(bytes);
    if (bytes.isReadable() && bytes.getByte(bytes.readerIndex()) == Envelope.MORE) {
      in.skip(1);
    } else {
      head = Reply.read(in);
      long size = in.i64();
      received = 0;
      if (isForLine(head) && size >= 0 && size <= Declaration.MAX_BYTES) {
        body = words;
        words.resize(size);
      } else if (isForLine(head) || size < 0 || sink == null) {
        throw new MalformedException("sent a reply that the client did not request");
      } else {
        body = sink.room(head, size);
      }
    }
    int count = bytes.readableBytes();
    if (head == null || count > body.size() - received) {
      throw new MalformedException("sent more than it announced");
    }
    body.write(received, bytes.nioBuffer());
    received += count;
    return received == body.size();
  }

  /** Returns the header of the complete reply. The body stays valid until the next message. */
  Reply takeHead() {
    Reply whole = requireNonNull(head);
    head = null;
    return whole;
  }

  PagedFrame body() {
    return body;
  }

  /** The body as text that is safe to print. */
  String phrase() {
    return body.size() == 0 ? "" : Fields.printable(new String(body.toByteArray(), UTF_8));
  }
}
