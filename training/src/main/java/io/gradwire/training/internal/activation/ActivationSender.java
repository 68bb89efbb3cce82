package io.gradwire.training.internal.activation;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.training.ActivationChannel;
import io.gradwire.training.ActivationOptions;
import io.gradwire.training.internal.activation.ActivationMessage.Kind;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.BitSet;
import java.util.Locale;
import java.util.PrimitiveIterator;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;

/**
 * The earlier stage's end of an activation channel. Before its first batch, and after either end
 * has restored, it sends an <i>inventory</i> of its buffers' ids and hashes, and both ends drop the
 * buffers that they do not share. From then on they make the same changes in the same order, so a
 * batch needs no reply.
 */
public final class ActivationSender extends ActivationEndpoint
    implements ActivationChannel.Upstream {
  /** A send waits while this many bytes are queued. */
  private static final long QUEUE_BYTES = 256 << 20;

  /** Gradients that came before the answer to an inventory. */
  private final Queue<ActivationMessage> earlyGradients = new ArrayDeque<>();

  private boolean cachesMatch;

  private ActivationSender(Communicator world, int rank, ActivationOptions options) {
    super(world, rank, options, true);
  }

  public static ActivationSender open(Communicator world, int rank, ActivationOptions options) {
    ActivationSender end = new ActivationSender(world, rank, options);
    end.handshake(options);
    return end;
  }

  @Override
  public CompletableFuture<Void> send(long[] samples, long[] shape, Tensor activations) {
    ActivationBatch batch = describe(samples, shape, activations);
    if (pending.size() == MAX_PENDING) {
      throw new IllegalStateException(
          errorPrefix
              + MAX_PENDING
              + " batches are awaiting their gradient, which is the limit; receive a gradient for"
              + " each batch");
    }
    long bytes = batch.headerBytes() + activationCodec.maxBytes(batch);
    awaitQueueRoom(bytes, QUEUE_BYTES, settings.callTimeout());
    return callOrFail(
        () -> {
          if (!cachesMatch) {
            compareInventories();
          }
          readAhead(samples);
          long startNs = System.nanoTime();
          ActivationMessage message = messages.begin(Kind.BATCH, bytes);
          batch.writeHeader(message);
          activationCodec.encode(batch, activations, message);
          pending.add(batch);
          return sendEncoded(message, batch, startNs);
        });
  }

  /** Sends exact activations that get no gradient, and waits until they have been sent. */
  @SuppressWarnings("FutureReturnValueIgnored") // awaitSent throws its failure.
  public void sendForEvaluation(int examples, long[] shape, Tensor activations) {
    ActivationBatch batch = describe(new long[examples], shape, activations);
    long bytes = batch.headerBytes() + evaluationCodec.maxBytes(batch);
    awaitQueueRoom(bytes, QUEUE_BYTES, settings.callTimeout());
    ActivationMessage message = messages.begin(Kind.EVALUATION, bytes);
    batch.writeHeader(message);
    evaluationCodec.encode(batch, activations, message);
    messages.send(message);
    awaitSent();
  }

  private ActivationBatch describe(long[] samples, long[] shape, Tensor activations) {
    requireOpen();
    ActivationBatch batch =
        new ActivationBatch(
            requireNonNull(samples, "samples"),
            requireNonNull(shape, "shape"),
            SegmentedTensor.cast(activations).dataType());
    if (batch.sampleLength() < 0 || samples.length > ActivationBatch.MAX_SAMPLES) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%sthere are %d samples of the shape %.200s; pass at most %d, with up to %d sizes"
                  + " that are not negative and 2^30 elements",
              errorPrefix,
              samples.length,
              Arrays.toString(shape),
              ActivationBatch.MAX_SAMPLES,
              ActivationBatch.MAX_DIMENSIONS));
    }
    batch.requireLength(errorPrefix, "activations", activations);
    return batch;
  }

  /**
   * Makes both ends drop the buffers that differ. An empty inventory gets no reply, so a fresh
   * start does not wait.
   */
  @SuppressWarnings("FutureReturnValueIgnored") // The next call throws this send's failure.
  private void compareInventories() {
    int count = cache.entries().size();
    ActivationMessage inventory =
        messages.begin(Kind.INVENTORY, Integer.BYTES + 2L * Long.BYTES * count).putInt(count);
    cache.entries().forEach((id, entry) -> inventory.putLong(id).putLong(entry.hash));
    messages.send(inventory);
    inventoryCount++;
    cachesMatch = true;
    if (count > 0) {
      ActivationMessage answer = receiveData();
      for (;
          answer.kind() == Kind.GRADIENT && earlyGradients.size() < pending.size();
          answer = receiveData()) {
        earlyGradients.add(answer);
      }
      if (answer.kind() != Kind.MATCHES) {
        throw unexpectedMessage(answer);
      }
      BitSet matches = BitSet.valueOf(answer.getBytes((count + 7) / Byte.SIZE));
      PrimitiveIterator.OfInt indexes = IntStream.range(0, count).iterator();
      cache.retain(id -> matches.get(indexes.nextInt()));
    }
  }

  /** The next message that is not a notice. There is at most one notice for each inventory. */
  private ActivationMessage receiveData() {
    for (long before = 0; ; ) {
      ActivationMessage message = messages.receive();
      if (message.kind() != Kind.RESTORED) {
        return message;
      }
      long seen = message.getLong();
      if (seen <= before || seen > inventoryCount) {
        throw unexpectedMessage(message);
      }
      before = seen;
      // If the peer restored before it saw the latest inventory, that inventory covers the restore.
      cachesMatch &= seen < inventoryCount;
      messages.recycle(message);
    }
  }

  @Override
  public void receive(Tensor gradient) {
    requireOpen();
    ActivationBatch sent = oldestPending();
    sent.requireLength(errorPrefix, "gradient", gradient);
    SegmentedTensor.requireWritable(gradient);
    runOrFail(
        () -> {
          ActivationMessage message =
              earlyGradients.isEmpty() ? receiveData() : earlyGradients.remove();
          if (message.kind() != Kind.GRADIENT) {
            throw unexpectedMessage(message);
          }
          ActivationBatch batch = sent.withType(ActivationBatch.typeOf(message.getInt()));
          gradientCodec.decode(batch, gradientCodec.readModes(batch, message), message, gradient);
          pending.remove();
          messages.recycle(message);
        });
  }

  @Override
  public void restore(Path file) {
    requireOpen();
    try (ActivationCacheCheckpoint saved = ActivationCacheCheckpoint.open(file)) {
      cachesMatch = false;
      runOrFail(() -> saved.loadInto(cache));
    }
  }
}
