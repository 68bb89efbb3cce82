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

/** Puts together the replies on one connection, each from its head and the pieces of its body. */
final class Replies {
  private final PagedFrame words = new PagedFrame();
  private @Nullable Reply head;
  private PagedFrame body = words;
  private long received;

  /** Whether the line deals with a reply itself, and not its sink. */
  static boolean isForLine(Reply reply) {
    return reply instanceof Reply.Answer
        || (reply instanceof Reply.Enclosure enclosure
            && (enclosure.kind() == Reply.Kind.NOTICE
                || enclosure.kind() == Reply.Kind.DECLARATION));
  }

  /**
   * Takes a message, and returns whether that completes a reply. A new head ends a body that the
   * server has given up on.
   *
   * @param sink null unless a request is waiting that may bring bodies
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
        throw new MalformedException("sent what it was not asked for");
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

  /** Ends a complete reply. Its body stays until the next message. */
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
