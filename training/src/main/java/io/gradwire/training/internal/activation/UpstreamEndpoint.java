package io.gradwire.training.internal.activation;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.training.ActivationChannel;
import io.gradwire.training.ActivationOptions;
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
public final class UpstreamEndpoint extends ActivationEndpoint
    implements ActivationChannel.Upstream {
  /** A send waits while this many bytes are queued. */
  private static final long QUEUE_BYTES = 256 << 20;

  /** Gradients that came before the answer to an inventory. */
  private final Queue<ActivationMessage> earlyGradients = new ArrayDeque<>();

  private boolean cachesMatch;

  private UpstreamEndpoint(Communicator world, int rank, ActivationOptions options) {
    super(world, rank, options, true);
  }

  public static Upstream open(Communicator world, int rank, ActivationOptions options) {
    UpstreamEndpoint end = new UpstreamEndpoint(world, rank, options);
    end.handshake(options);
    return end;
  }

  @Override
  public CompletableFuture<Void> send(long[] samples, long[] shape, Tensor activations) {
    requireOpen();
    long length = BatchShape.lengthOf(requireNonNull(shape, "shape"));
    if (length < 0 || requireNonNull(samples, "samples").length > BatchShape.MAX_SAMPLES) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%sthere are %d samples of the shape %.200s; pass at most %d, with up to %d sizes"
                  + " that are not negative and 2^30 elements",
              errorPrefix,
              samples.length,
              Arrays.toString(shape),
              BatchShape.MAX_SAMPLES,
              BatchShape.MAX_DIMENSIONS));
    }
    BatchShape batchShape =
        new BatchShape(samples.length, length, SegmentedTensor.cast(activations).dataType());
    batchShape.requireLength(errorPrefix, "activations", activations);
    if (pending.size() == MAX_PENDING) {
      throw new IllegalStateException(
          errorPrefix
              + MAX_PENDING
              + " batches are awaiting their gradient, which is the limit; receive a gradient for"
              + " each batch");
    }
    long bytes =
        3L * Integer.BYTES
            + (long) Long.BYTES * (shape.length + samples.length)
            + activationCodec.maxBytes(batchShape);
    awaitQueueRoom(bytes, QUEUE_BYTES, settings.callTimeout());
    return callOrFail(
        () -> {
          if (!cachesMatch) {
            compareInventories();
          }
          readAhead(samples);
          long startNs = System.nanoTime();
          ActivationMessage batch = messages.begin(ActivationMessage.Kind.BATCH, bytes);
          batch.putInt(BatchShape.codeOf(batchShape.type())).putLongs(shape).putLongs(samples);
          activationCodec.encode(batchShape, samples, BatchShape.keyOf(shape), activations, batch);
          pending.add(batchShape);
          return sendEncoded(batch, batchShape, startNs);
        });
  }

  /**
   * Makes both ends drop the buffers that differ. An empty inventory gets no reply, so a fresh
   * start does not wait.
   */
  @SuppressWarnings("FutureReturnValueIgnored") // The next call throws this send's failure.
  private void compareInventories() {
    int count = cache.entries().size();
    ActivationMessage inventory =
        messages
            .begin(ActivationMessage.Kind.INVENTORY, Integer.BYTES + 2L * Long.BYTES * count)
            .putInt(count);
    cache.entries().forEach((id, entry) -> inventory.putLong(id).putLong(entry.hash));
    messages.send(inventory);
    inventoryCount++;
    cachesMatch = true;
    if (count > 0) {
      ActivationMessage answer = receiveData();
      for (;
          answer.kind() == ActivationMessage.Kind.GRADIENT
              && earlyGradients.size() < pending.size();
          answer = receiveData()) {
        earlyGradients.add(answer);
      }
      if (answer.kind() != ActivationMessage.Kind.MATCHES) {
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
      if (message.kind() != ActivationMessage.Kind.RESTORED) {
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
    BatchShape sent = oldestPending();
    sent.requireLength(errorPrefix, "gradient", gradient);
    SegmentedTensor.requireWritable(gradient);
    runOrFail(
        () -> {
          ActivationMessage message =
              earlyGradients.isEmpty() ? receiveData() : earlyGradients.remove();
          if (message.kind() != ActivationMessage.Kind.GRADIENT) {
            throw unexpectedMessage(message);
          }
          BatchShape batchShape = sent.withType(BatchShape.typeOf(message.getInt()));
          gradientCodec.decode(
              batchShape, gradientCodec.readModes(batchShape, message), message, gradient);
          pending.remove();
          messages.recycle(message);
        });
  }

  @Override
  public void restore(Path file) {
    requireOpen();
    try (ActivationCacheFile saved = ActivationCacheFile.open(file)) {
      cachesMatch = false;
      runOrFail(() -> saved.loadInto(cache));
    }
  }
}
