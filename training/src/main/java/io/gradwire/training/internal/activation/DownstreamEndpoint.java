package io.gradwire.training.internal.activation;

import io.gradwire.Communicator;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.training.ActivationChannel;
import io.gradwire.training.ActivationOptions;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.BitSet;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * The later stage's end of an activation channel. Updates to its buffers may be in flight at any
 * time. So once batches flow, a restore only asks the other end for an inventory of its buffers,
 * and takes effect when that arrives.
 */
public final class DownstreamEndpoint extends ActivationEndpoint
    implements ActivationChannel.Downstream {
  /**
   * The limit on queued gradients. It is far above the earlier stage's limit, since that stage may
   * be waiting for this one. A send that stays over it fails after the peer timeout, so that the
   * two cannot deadlock.
   */
  private static final long QUEUE_BYTES = 1 << 30;

  /** A batch that has arrived, and has not been decoded yet. */
  private static final class ReceivedBatch implements Batch {
    final ActivationMessage message;
    final long[] sampleShape;
    final long[] ids;
    final BatchShape batchShape;
    final byte[] modes;

    ReceivedBatch(ActivationMessage message, ActivationCodec coder) {
      this.message = message;
      DataType type = BatchShape.typeOf(message.getInt());
      sampleShape = message.getLongs(BatchShape.MAX_DIMENSIONS);
      ids = message.getLongs(BatchShape.MAX_SAMPLES);
      batchShape = new BatchShape(ids.length, BatchShape.lengthOf(sampleShape), type);
      if (batchShape.sampleLength() < 0
          || coder.maxBytes(batchShape) > ActivationMessage.MAX_BYTES) {
        throw new ActivationMessage.MalformedMessageException("an impossible shape");
      }
      modes = coder.readModes(batchShape, message);
    }

    @Override
    public long[] samples() {
      return ids.clone();
    }

    @Override
    public long[] shape() {
      return sampleShape.clone();
    }

    @Override
    public DataType dataType() {
      return batchShape.type();
    }
  }

  private @Nullable ReceivedBatch nextBatch;
  private @Nullable ActivationCacheFile pendingRestore;

  private DownstreamEndpoint(Communicator world, int rank, ActivationOptions options) {
    super(world, rank, options, false);
  }

  public static Downstream open(Communicator world, int rank, ActivationOptions options) {
    DownstreamEndpoint end = new DownstreamEndpoint(world, rank, options);
    end.handshake(options);
    return end;
  }

  @Override
  public Batch next() {
    return peekBatch();
  }

  private ReceivedBatch peekBatch() {
    requireOpen();
    if (nextBatch == null) {
      nextBatch = callOrFail(this::awaitBatch);
    }
    return nextBatch;
  }

  private ReceivedBatch awaitBatch() {
    ActivationMessage message = messages.receive();
    if (message.kind() == ActivationMessage.Kind.INVENTORY) {
      answerInventory(message);
      message = messages.receive();
    }
    if (message.kind() != ActivationMessage.Kind.BATCH
        || inventoryCount == 0
        || pending.size() == MAX_PENDING) {
      throw unexpectedMessage(message);
    }
    ReceivedBatch batch = new ReceivedBatch(message, activationCodec);
    readAhead(batch.ids);
    return batch;
  }

  /** Keeps only the buffers that the other end also has, and replies with which those are. */
  @SuppressWarnings("FutureReturnValueIgnored") // The next send throws this send's failure.
  private void answerInventory(ActivationMessage inventory) {
    try (ActivationCacheFile saved = pendingRestore) {
      pendingRestore = null;
      if (saved != null) {
        saved.loadInto(cache);
      }
    }
    inventoryCount++;
    int count = inventory.getCount(ActivationCache.MAX_COUNT, 2 * Long.BYTES);
    Map<Long, ActivationCache.Entry> entries = cache.entries();
    BitSet matches = new BitSet(count);
    long[] shared = new long[count];
    int found = 0;
    for (int i = 0; i < count; i++) {
      long id = inventory.getLong();
      long hash = inventory.getLong();
      ActivationCache.Entry entry = entries.get(id);
      if (entry != null && entry.hash == hash) {
        matches.set(i);
        shared[found++] = id;
      }
    }
    long[] sorted = Arrays.stream(shared, 0, found).sorted().toArray();
    cache.retain(id -> Arrays.binarySearch(sorted, id) >= 0);
    if (count > 0) {
      byte[] bits = matches.toByteArray();
      messages.send(
          messages
              .begin(
                  ActivationMessage.Kind.MATCHES,
                  Integer.BYTES + ActivationMessage.padded(bits.length))
              .putBytes(bits));
    }
  }

  @Override
  public void receive(Tensor activations) {
    SegmentedTensor.requireWritable(activations);
    ReceivedBatch batch = peekBatch();
    batch.batchShape.requireLength(errorPrefix, "activations", activations);
    runOrFail(
        () ->
            activationCodec.decode(
                batch.batchShape,
                batch.ids,
                BatchShape.keyOf(batch.sampleShape),
                batch.modes,
                batch.message,
                activations));
    nextBatch = null;
    pending.add(batch.batchShape);
    messages.recycle(batch.message);
  }

  @Override
  public CompletableFuture<Void> send(Tensor gradient) {
    requireOpen();
    BatchShape batchShape = oldestPending().withType(SegmentedTensor.cast(gradient).dataType());
    batchShape.requireLength(errorPrefix, "gradient", gradient);
    long bytes = Integer.BYTES + gradientCodec.maxBytes(batchShape);
    awaitQueueRoom(bytes, QUEUE_BYTES, settings.transport().peerTimeout());
    return callOrFail(
        () -> {
          long startNs = System.nanoTime();
          ActivationMessage message =
              messages
                  .begin(ActivationMessage.Kind.GRADIENT, bytes)
                  .putInt(BatchShape.codeOf(batchShape.type()));
          gradientCodec.encode(batchShape, gradient, message);
          pending.remove();
          return sendEncoded(message, batchShape, startNs);
        });
  }

  @Override
  public void save(Path file) {
    requireOpen();
    if (pendingRestore == null) {
      super.save(file);
    } else {
      pendingRestore.copyTo(file);
    }
  }

  @Override
  @SuppressWarnings("FutureReturnValueIgnored") // The next send throws this send's failure.
  public void restore(Path file) {
    requireOpen();
    ActivationCacheFile saved = ActivationCacheFile.open(file);
    if (inventoryCount == 0) {
      try (saved) {
        runOrFail(() -> saved.loadInto(cache));
      }
      return;
    }
    try (ActivationCacheFile earlier = pendingRestore) {
      pendingRestore = saved;
      if (earlier == null) {
        runOrFail(
            () ->
                messages.send(
                    messages
                        .begin(ActivationMessage.Kind.RESTORED, Long.BYTES)
                        .putLong(inventoryCount)));
      }
    }
  }

  @Override
  public void close() {
    try {
      super.close();
    } finally {
      if (pendingRestore != null) {
        pendingRestore.close();
      }
      pendingRestore = null;
      nextBatch = null;
    }
  }
}
