package io.gradwire.training.internal.activation;

import io.gradwire.Communicator;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.training.ActivationChannel;
import io.gradwire.training.ActivationOptions;
import io.gradwire.training.internal.activation.ActivationMessage.Kind;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.BitSet;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;

/**
 * The later stage's end of an activation channel. Updates to its buffers may be in flight at any
 * time. So once batches flow, a restore only asks the other end for an inventory of its buffers,
 * and takes effect when that arrives.
 */
public final class ActivationReceiver extends ActivationEndpoint
    implements ActivationChannel.Downstream {
  /**
   * The limit on queued gradients. It is far above the earlier stage's limit, since that stage may
   * be waiting for this one. A send that stays over it fails after the peer timeout, so that the
   * two cannot deadlock.
   */
  private static final long QUEUE_BYTES = 1 << 30;

  /** A batch that has arrived, and has not been decoded yet. */
  @SuppressWarnings("ArrayRecordComponent") // Never compared or changed.
  private record ReceivedBatch(
      ActivationBatch batch, ActivationCodec codec, byte[] modes, ActivationMessage message) {}

  private @Nullable ReceivedBatch nextBatch;
  private @Nullable ActivationCacheCheckpoint pendingRestore;

  private ActivationReceiver(Communicator world, int rank, ActivationOptions options) {
    super(world, rank, options, false);
  }

  public static ActivationReceiver open(Communicator world, int rank, ActivationOptions options) {
    ActivationReceiver end = new ActivationReceiver(world, rank, options);
    end.handshake(options);
    return end;
  }

  @Override
  public Batch next() {
    return peekBatch().batch;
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
    if (message.kind() == Kind.INVENTORY) {
      answerInventory(message);
      message = messages.receive();
    }
    boolean isEvaluation = message.kind() == Kind.EVALUATION;
    if (!isEvaluation
        && (message.kind() != Kind.BATCH || inventoryCount == 0 || pending.size() == MAX_PENDING)) {
      throw unexpectedMessage(message);
    }
    ActivationCodec codec = isEvaluation ? evaluationCodec : activationCodec;
    ActivationBatch batch = ActivationBatch.readHeader(message);
    if (batch.sampleLength() < 0 || codec.maxBytes(batch) > ActivationMessage.MAX_BYTES) {
      throw new MalformedMessageException("an impossible shape");
    }
    byte[] modes = codec.readModes(batch, message);
    if (!isEvaluation) {
      readAhead(batch.ids());
    }
    return new ReceivedBatch(batch, codec, modes, message);
  }

  /** Keeps only the buffers that the other end also has, and replies with which those are. */
  @SuppressWarnings("FutureReturnValueIgnored") // The next send throws this send's failure.
  private void answerInventory(ActivationMessage inventory) {
    try (ActivationCacheCheckpoint saved = pendingRestore) {
      pendingRestore = null;
      if (saved != null) {
        saved.loadInto(cache);
      }
    }
    inventoryCount++;
    int count = inventory.getCount(ActivationCache.MAX_COUNT, 2 * Long.BYTES);
    Map<Long, ActivationCache.Entry> entries = cache.entries();
    BitSet matches = new BitSet(count);
    LongStream.Builder shared = LongStream.builder();
    for (int i = 0; i < count; i++) {
      long id = inventory.getLong();
      long hash = inventory.getLong();
      ActivationCache.Entry entry = entries.get(id);
      if (entry != null && entry.hash == hash) {
        matches.set(i);
        shared.add(id);
      }
    }
    long[] sorted = shared.build().sorted().toArray();
    cache.retain(id -> Arrays.binarySearch(sorted, id) >= 0);
    if (count > 0) {
      byte[] bits = matches.toByteArray();
      messages.send(
          messages
              .begin(Kind.MATCHES, Integer.BYTES + ActivationMessage.padded(bits.length))
              .putBytes(bits));
    }
  }

  @Override
  public void receive(Tensor activations) {
    SegmentedTensor.requireWritable(activations);
    ReceivedBatch next = peekBatch();
    next.batch.requireLength(errorPrefix, "activations", activations);
    runOrFail(() -> next.codec.decode(next.batch, next.modes, next.message, activations));
    nextBatch = null;
    if (next.message.kind() == Kind.BATCH) {
      pending.add(next.batch);
    }
    messages.recycle(next.message);
  }

  @Override
  public CompletableFuture<Void> send(Tensor gradient) {
    requireOpen();
    ActivationBatch batch = oldestPending().withType(SegmentedTensor.cast(gradient).dataType());
    batch.requireLength(errorPrefix, "gradient", gradient);
    long bytes = Integer.BYTES + gradientCodec.maxBytes(batch);
    awaitQueueRoom(bytes, QUEUE_BYTES, settings.transport().peerTimeout());
    return callOrFail(
        () -> {
          long startNs = System.nanoTime();
          ActivationMessage message =
              messages.begin(Kind.GRADIENT, bytes).putInt(ActivationBatch.codeOf(batch.dataType()));
          gradientCodec.encode(batch, gradient, message);
          pending.remove();
          return sendEncoded(message, batch, startNs);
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
    ActivationCacheCheckpoint saved = ActivationCacheCheckpoint.open(file);
    if (inventoryCount == 0) {
      try (saved) {
        runOrFail(() -> saved.loadInto(cache));
      }
      return;
    }
    try (ActivationCacheCheckpoint earlier = pendingRestore) {
      pendingRestore = saved;
      if (earlier == null) {
        runOrFail(
            () -> messages.send(messages.begin(Kind.RESTORED, Long.BYTES).putLong(inventoryCount)));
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
