package io.gradwire.training.internal.activation;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.internal.codec.ActivationSpec;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.group.Hotline;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.settings.Settings;
import io.gradwire.training.ActivationChannel;
import io.gradwire.training.ActivationOptions;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Locale;
import java.util.Objects;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.slf4j.LoggerFactory;

/** The common part of both ends of an {@link ActivationChannel}: the handshake, the buffer cache, failure handling and closing. */
abstract sealed class End implements ActivationChannel permits UpstreamEnd, DownstreamEnd {
  /** The maximum number of batches that may await their gradient. */
  static final int MAX_PENDING = 1 << 16;

  private static final int VERSION = 1;

  final String heading;
  final Settings settings;
  final Buffers buffers;
  final BatchCoder forward;
  final BatchCoder backward;
  final Correspondence peer;

  /** The batches that await their gradient, oldest first. */
  final Queue<Form> pending = new ArrayDeque<>();

  /** The number of inventories that this end has sent (upstream) or received (downstream). */
  long inventories;

  private final Hotline line;
  private final Kernels kernels;
  private long bytesSent;
  private boolean hinted;
  private boolean closed;
  private @Nullable Throwable failure;

  End(Communicator world, int rank, ActivationOptions options, boolean upstream) {
    Member member = Member.of(world);
    settings = member.settings();
    heading =
        String.format(
            Locale.ROOT, "activation channel %s rank %d: ", upstream ? "to" : "from", rank);
    String text = requireNonNull(options, "options").compression().toString();
    ActivationSpec spec = CodecSpec.parse(text) instanceof ActivationSpec lossy ? lossy : null;
    DataType type = spec == null ? null : spec.buffer();
    line = new Hotline(member, rank);
    peer = new Correspondence(line, heading);
    Kernels opened = null;
    Space space = null;
    try {
      opened = settings.kernels().open();
      space =
          type == null
              ? new Space(0, 0, options.folder())
              : new Space(options.memoryBytes(), options.fileBytes(), options.folder());
    } finally {
      if (space == null) {
        // The other end is waiting for a hello, so send one that reports the failure.
        refuse(opened);
      }
    }
    kernels = opened;
    buffers = new Buffers(type == null ? DataType.FLOAT32 : type, space);
    forward =
        new BatchCoder(
            kernels, spec == null ? null : spec.forward(), type == null ? null : buffers);
    backward = new BatchCoder(kernels, spec == null ? null : spec.backward(), null);
  }

  private void refuse(@Nullable Kernels opened) {
    try (opened) {
      sayHello(false, -1, "");
      // Left unread, the peer's hello would be taken for that of its next channel.
      peer.receiveHello(2 * MAX_PENDING);
    } catch (GradwireException | IllegalStateException | Message.Malformed e) {
      LoggerFactory.getLogger(End.class).debug("{}the peer cannot be told", heading, e);
    } finally {
      peer.close(settings.transport().peerTimeout());
    }
  }

  @SuppressWarnings("FutureReturnValueIgnored") // The next call throws this send's failure.
  private void sayHello(boolean upstream, long limitBytes, String spec) {
    Message hello = peer.begin(Message.Kind.HELLO, Message.MAX_TEXT_BYTES + 3 * Long.BYTES);
    peer.send(hello.putInt(VERSION).putInt(upstream ? 1 : 0).putLong(limitBytes).putText(spec));
  }

  /** Exchanges hellos with the other end, and closes this end if they disagree. */
  final void greet(ActivationOptions options) {
    boolean upstream = this instanceof Upstream;
    String spec = options.compression().toString();
    try {
      run(
          () -> {
            sayHello(upstream, buffers.limitBytes(), spec);
            agree(peer.receiveHello(2 * MAX_PENDING), upstream, spec);
          });
    } catch (RuntimeException | Error e) {
      close();
      throw e;
    }
  }

  private void agree(Message hello, boolean upstream, String spec) {
    int version = hello.getInt();
    if (version != VERSION) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "%sits messages have version %d and ours %d; use one version of gradwire",
              heading,
              version,
              VERSION));
    }
    boolean alsoUpstream = hello.getInt() != 0;
    long limitBytes = hello.getLong();
    String theirs = hello.getText();
    if (limitBytes < 0) {
      throw new GroupLostException(heading + "that rank could not open its end; see its error");
    }
    if (alsoUpstream == upstream) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "%sboth ends were opened with %s; call toNext on the earlier stage and fromPrevious"
                  + " on the later",
              heading,
              upstream ? "toNext" : "fromPrevious"));
    }
    if (!theirs.equals(spec)) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "%sits end has %s, but this one has %s; pass the same spec at both ends",
              heading,
              theirs,
              spec));
    }
    buffers.limit(limitBytes);
    peer.recycle(hello);
  }

  final void requireOpen() {
    if (closed) {
      throw new IllegalStateException(heading + "it is closed");
    }
    if (failure != null) {
      throw new IllegalStateException(
          heading + "it failed earlier, so open a new one: " + failure.getMessage(), failure);
    }
  }

  /** Runs work whose failure may leave the two ends inconsistent, and so fails the channel at both ends. */
  final <T> T call(Supplier<T> work) {
    try {
      return work.get();
    } catch (Message.Malformed e) {
      throw fail(
          new MismatchException(
              String.format(
                  Locale.ROOT,
                  "%sit sent %s; use one version of gradwire, and one thread at a time at each end",
                  heading,
                  e.getMessage())));
    } catch (RuntimeException | Error e) {
      fail(e);
      throw e;
    }
  }

  final void run(Runnable work) {
    call(
        () -> {
          work.run();
          return true;
        });
  }

  private <T extends Throwable> T fail(T cause) {
    if (failure == null) {
      failure = cause;
      peer.sayFarewell(Objects.requireNonNullElse(cause.getMessage(), cause.toString()));
    }
    return cause;
  }

  /** Rejects a batch that is too large for a message, and waits until fewer than {@code queuedBytes} are queued. */
  final void admit(long fieldBytes, long queuedBytes, Duration patience) {
    if (fieldBytes > Message.MAX_BYTES - Message.HEADER_BYTES) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%sthe batch may take %d bytes, and the most is %d; use smaller micro-batches",
              heading,
              fieldBytes,
              Message.MAX_BYTES));
    }
    if (!call(() -> peer.awaitRoom(queuedBytes, patience))) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "%s%d messages or %d MiB wait to be sent, which is the most, and none has left for %d"
                  + " s; have that rank receive them, or keep fewer batches in flight",
              heading,
              Correspondence.MAX_QUEUED,
              queuedBytes >> 20,
              patience.toSeconds()));
    }
  }

  /** Sends activations or a gradient, whose encoding began at {@code startNs}. */
  final CompletableFuture<Void> ship(Message message, Form form, long startNs) {
    CompletableFuture<Void> sent = peer.send(message);
    bytesSent += message.frame.size();
    line.encoded("activations", startNs, form.count() * form.sampleBytes(), message.frame.size());
    return sent;
  }

  final Form oldest() {
    Form form = pending.peek();
    if (form == null) {
      throw new IllegalStateException(
          heading + "no batch is awaiting a gradient; send or receive the activations first");
    }
    return form;
  }

  static Message.Malformed outOfTurn(Message message) {
    return new Message.Malformed("a message of the kind " + message.kind() + " out of turn");
  }

  @Override
  public final void prefetch(long[] samples) {
    requireOpen();
    hinted = true;
    buffers.prefetch(requireNonNull(samples, "samples"));
  }

  /** Prefetches a batch's buffers, for a caller that never calls {@link #prefetch} itself. */
  final void readAhead(long[] samples) {
    if (!hinted && samples.length > 1) {
      buffers.prefetch(samples);
    }
  }

  @Override
  public final long bytesSent() {
    return bytesSent;
  }

  @Override
  public void save(Path file) {
    requireOpen();
    SavedBuffers.save(buffers, file);
  }

  @Override
  public void close() {
    if (closed) {
      return;
    }
    closed = true;
    try (kernels;
        buffers) {
      if (failure == null) {
        peer.sayFarewell("");
      }
      peer.close(settings.transport().peerTimeout());
    }
  }
}
