package io.gradwire.server.internal.client;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.wire.ChunkReader;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.server.internal.config.TensorDescriptor;
import io.gradwire.server.internal.wire.ServerReply;
import io.gradwire.transport.internal.ErrorText;
import io.netty.buffer.ByteBuf;
import org.jspecify.annotations.Nullable;

/**
 * Reassembles the replies on one connection of a {@link ServerLink}, each from a header and the
 * chunks of its body.
 */
final class ReplyDecoder {
  private final PagedFrame linkBody = new PagedFrame();
  private final ChunkReader chunkReader = new ChunkReader();
  private @Nullable ServerReply header;
  private PagedFrame body = linkBody;

  /** Whether the link handles this reply itself. Other replies go to its sink. */
  static boolean isForLink(ServerReply reply) {
    return reply instanceof ServerReply.Answer
        || (reply instanceof ServerReply.Attachment attachment
            && (attachment.kind() == ServerReply.AttachmentKind.NOTICE
                || attachment.kind() == ServerReply.AttachmentKind.DESCRIPTOR));
  }

  /**
   * Reads a message, and returns whether it completes a reply. A new header discards an unfinished
   * body, which the server has abandoned.
   *
   * @param sink null unless a pending request may bring values or attachments
   */
  boolean read(ByteBuf bytes, ServerLink.@Nullable BodySink sink) {
    if (ChunkReader.startsMessage(bytes)) {
      WireReader in = new WireReader(bytes);
      header = ServerReply.read(in);
      long size = in.readLong();
      if (isForLink(header) && size >= 0 && size <= TensorDescriptor.MAX_BYTES) {
        body = linkBody;
        linkBody.resize(size);
      } else if (isForLink(header) || size < 0 || sink == null) {
        throw new MalformedMessageException("sent a reply that the client did not request");
      } else {
        body = sink.allocateBody(header, size);
      }
      chunkReader.begin(size, body::write);
    }
    return chunkReader.append(bytes);
  }

  /** Returns the header of the complete reply. The body stays valid until the next message. */
  ServerReply takeHeader() {
    ServerReply complete = requireNonNull(header);
    header = null;
    return complete;
  }

  PagedFrame body() {
    return body;
  }

  /** The body as text that is safe to print. */
  String detail() {
    return body.size() == 0 ? "" : ErrorText.printable(new String(body.toByteArray(), UTF_8));
  }
}
