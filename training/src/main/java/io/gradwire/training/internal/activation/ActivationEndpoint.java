package io.gradwire.training.internal.activation;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.internal.codec.ActivationCodecSpec;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.PeerChannel;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.training.ActivationChannel;
import io.gradwire.training.ActivationOptions;
import io.gradwire.training.internal.activation.ActivationMessage.Kind;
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

/**
 * The common part of both ends of an {@link ActivationChannel}: the handshake, the buffer cache,
 * failure handling and closing.
 */
public abstract sealed class ActivationEndpoint implements ActivationChannel
    permits ActivationSender, ActivationReceiver {
  /** The maximum number of batches that may await their gradient. */
  static final int MAX_PENDING = 1 << 16;

  final String errorPrefix;
  final WorkerSettings settings;
  final ActivationCache cache;
  final ActivationCodec activationCodec;
  final ActivationCodec gradientCodec;
  final ActivationCodec evaluationCodec;
  final ActivationMessageTransport messages;

  /** The batches that await their gradient, oldest first. */
  final Queue<ActivationBatch> pending = new ArrayDeque<>();

  /** The number of inventories that this end has sent (upstream) or received (downstream). */
  long inventoryCount;

  private final PeerChannel channel;
  private final Kernels kernels;
  private long bytesSent;
  private boolean callerPrefetches;
  private boolean closed;
  private @Nullable Throwable failure;

  ActivationEndpoint(Communicator world, int rank, ActivationOptions options, boolean upstream) {
    GroupCommunicator communicator = GroupCommunicator.of(world);
    settings = communicator.settings();
    errorPrefix =
        String.format(
            Locale.ROOT, "activation channel %s rank %d: ", upstream ? "to" : "from", rank);
    String text = requireNonNull(options, "options").compression().toString();
    ActivationCodecSpec spec =
        CodecSpec.parse(text) instanceof ActivationCodecSpec lossy ? lossy : null;
    DataType type = spec == null ? null : spec.buffer();
    channel = new PeerChannel(communicator, rank);
    messages = new ActivationMessageTransport(channel, errorPrefix);
    Kernels opened = null;
    ActivationStorage storage = null;
    try {
      opened = settings.kernels().open();
      storage =
          type == null
              ? new ActivationStorage(0, 0, options.folder())
              : new ActivationStorage(options.memoryBytes(), options.fileBytes(), options.folder());
    } finally {
      if (storage == null) {
        // The other end is waiting for a hello, so send one that reports the failure.
        abortHandshake(opened);
      }
    }
    kernels = opened;
    cache = new ActivationCache(type == null ? DataType.FLOAT32 : type, storage);
    evaluationCodec = new ActivationCodec(kernels, null);
    if (spec == null) {
      activationCodec = evaluationCodec;
      gradientCodec = evaluationCodec;
    } else {
      activationCodec =
          type == null
              ? new ActivationCodec(kernels, spec.forward())
              : new AqSgdCodec(kernels, spec.forward(), cache);
      gradientCodec = new ActivationCodec(kernels, spec.backward());
    }
  }

  private void abortHandshake(@Nullable Kernels opened) {
    try (opened) {
      sendHello(false, -1, "");
      // Left unread, the peer's hello would be taken for that of its next channel.
      messages.receiveHello();
    } catch (GradwireException | IllegalStateException | MalformedMessageException e) {
      LoggerFactory.getLogger(ActivationEndpoint.class)
          .debug("{}the peer cannot be told", errorPrefix, e);
    } finally {
      messages.close(settings.transport().peerTimeout());
    }
  }

  @SuppressWarnings("FutureReturnValueIgnored") // The next call throws this send's failure.
  private void sendHello(boolean upstream, long limitBytes, String spec) {
    ActivationMessage hello =
        messages.begin(Kind.HELLO, ActivationMessage.MAX_TEXT_BYTES + 3 * Long.BYTES);
    messages.send(hello.putInt(upstream ? 1 : 0).putLong(limitBytes).putText(spec));
  }

  /** Exchanges hellos with the other end, and closes this end if they disagree. */
  final void handshake(ActivationOptions options) {
    boolean upstream = this instanceof Upstream;
    String spec = options.compression().toString();
    try {
      runOrFail(
          () -> {
            sendHello(upstream, cache.limitBytes(), spec);
            checkHello(messages.receiveHello(), upstream, spec);
          });
    } catch (RuntimeException | Error e) {
      close();
      throw e;
    }
  }

  private void checkHello(ActivationMessage hello, boolean upstream, String spec) {

    boolean peerIsUpstream = hello.getInt() != 0;
    long limitBytes = hello.getLong();
    String peerSpec = hello.getText();
    if (limitBytes < 0) {
      throw new GroupLostException(errorPrefix + "that rank could not open its end; see its error");
    }
    if (peerIsUpstream == upstream) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "%sboth ends were opened with %s; call toNext on the earlier stage and fromPrevious"
                  + " on the later",
              errorPrefix,
              upstream ? "toNext" : "fromPrevious"));
    }
    if (!peerSpec.equals(spec)) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "%sits end has %s, but this one has %s; pass the same spec at both ends",
              errorPrefix,
              peerSpec,
              spec));
    }
    cache.lowerLimit(limitBytes);
    messages.recycle(hello);
  }

  final void requireOpen() {
    if (closed) {
      throw new IllegalStateException(errorPrefix + "it is closed");
    }
    if (failure != null) {
      throw new IllegalStateException(
          errorPrefix + "it failed earlier, so open a new one: " + failure.getMessage(), failure);
    }
  }

  /**
   * Runs work whose failure may leave the two ends inconsistent, and so fails the channel at both
   * ends.
   */
  final <T> T callOrFail(Supplier<T> work) {
    try {
      return work.get();
    } catch (MalformedMessageException e) {
      throw fail(
          new MismatchException(
              String.format(
                  Locale.ROOT,
                  "%sit sent %s; use one version of gradwire, and one thread at a time at each end",
                  errorPrefix,
                  e.getMessage())));
    } catch (RuntimeException | Error e) {
      fail(e);
      throw e;
    }
  }

  final void runOrFail(Runnable work) {
    callOrFail(
        () -> {
          work.run();
          return true;
        });
  }

  private <T extends Throwable> T fail(T cause) {
    if (failure == null) {
      failure = cause;
      messages.sendClose(Objects.requireNonNullElse(cause.getMessage(), cause.toString()));
    }
    return cause;
  }

  /**
   * Rejects a batch that is too large for a message, and waits until fewer than {@code queuedBytes}
   * are queued.
   */
  final void awaitQueueRoom(long fieldBytes, long queuedBytes, Duration timeout) {
    if (fieldBytes > ActivationMessage.MAX_BYTES - ActivationMessage.HEADER_BYTES) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%sthe batch may take %d bytes, and the most is %d; use smaller micro-batches",
              errorPrefix,
              fieldBytes,
              ActivationMessage.MAX_BYTES));
    }
    if (!callOrFail(() -> messages.awaitRoom(queuedBytes, timeout))) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "%s%d messages or %d MiB wait to be sent, which is the most, and none has left for %d"
                  + " s; have that rank receive them, or keep fewer batches in flight",
              errorPrefix,
              ActivationMessageTransport.MAX_QUEUED,
              queuedBytes >> 20,
              timeout.toSeconds()));
    }
  }

  /** Sends activations or a gradient, whose encoding began at {@code startNs}. */
  final CompletableFuture<Void> sendEncoded(
      ActivationMessage message, ActivationBatch batch, long startNs) {
    CompletableFuture<Void> sent = messages.send(message);
    bytesSent += message.frame.size();
    channel.recordEncoding(
        "activations", startNs, batch.sampleCount() * batch.sampleBytes(), message.frame.size());
    return sent;
  }

  final ActivationBatch oldestPending() {
    ActivationBatch batch = pending.peek();
    if (batch == null) {
      throw new IllegalStateException(
          errorPrefix + "no batch is awaiting a gradient; send or receive the activations first");
    }
    return batch;
  }

  static MalformedMessageException unexpectedMessage(ActivationMessage message) {
    return new MalformedMessageException(
        "a message of the kind " + message.kind() + " out of turn");
  }

  /** Waits until the last batch or gradient has been sent, for at most the call timeout. */
  public final void awaitSent() {
    messages.awaitSent();
  }

  @Override
  public final void prefetch(long[] samples) {
    requireOpen();
    callerPrefetches = true;
    cache.prefetch(requireNonNull(samples, "samples"));
  }

  /** Prefetches a batch's buffers, for a caller that never calls {@link #prefetch} itself. */
  final void readAhead(long[] samples) {
    if (!callerPrefetches && samples.length > 1) {
      cache.prefetch(samples);
    }
  }

  @Override
  public final long bytesSent() {
    return bytesSent;
  }

  @Override
  public void save(Path file) {
    requireOpen();
    ActivationCacheCheckpoint.save(cache, file);
  }

  @Override
  public void close() {
    if (closed) {
      return;
    }
    closed = true;
    try (kernels;
        cache) {
      if (failure == null) {
        messages.sendClose("");
      }
      messages.close(settings.transport().peerTimeout());
    }
  }
}
