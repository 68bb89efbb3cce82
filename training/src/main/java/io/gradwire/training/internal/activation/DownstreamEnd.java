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

/** The later stage's end of an activation channel. Updates to its buffers may be in flight at any time. So once batches flow, a restore only asks the other end for an inventory of its buffers, and takes effect when that arrives. */
public final class DownstreamEnd extends End implements ActivationChannel.Downstream {
  /** The limit on queued gradients. It is far above the earlier stage's limit, since that stage may be waiting for this one. A send that stays over it fails after the peer timeout, so that the two cannot deadlock. */
  private static final long QUEUE_BYTES = 1 << 30;

  /** A batch that has arrived, and has not been decoded yet. */
  private static final class Arrival implements Batch {
    final Message message;
    final long[] sizes;
    final long[] ids;
    final Form form;
    final byte[] modes;

    Arrival(Message message, BatchCoder coder) {
      this.message = message;
      DataType type = Form.typeOf(message.getInt());
      sizes = message.getLongs(Form.MAX_DIMENSIONS);
      ids = message.getLongs(Form.MAX_SAMPLES);
      form = new Form(ids.length, Form.lengthOf(sizes), type);
      if (form.length() < 0 || coder.maxBytes(form) > Message.MAX_BYTES) {
        throw new Message.Malformed("an impossible shape");
      }
      modes = coder.modes(form, message);
    }

    @Override
    public long[] samples() {
      return ids.clone();
    }

    @Override
    public long[] shape() {
      return sizes.clone();
    }

    @Override
    public DataType dataType() {
      return form.type();
    }
  }

  private @Nullable Arrival arrival;
  private @Nullable SavedBuffers restoring;

  private DownstreamEnd(Communicator world, int rank, ActivationOptions options) {
    super(world, rank, options, false);
  }

  public static Downstream open(Communicator world, int rank, ActivationOptions options) {
    DownstreamEnd end = new DownstreamEnd(world, rank, options);
    end.greet(options);
    return end;
  }

  @Override
  public Batch next() {
    return arrived();
  }

  private Arrival arrived() {
    requireOpen();
    if (arrival == null) {
      arrival = call(this::awaitBatch);
    }
    return arrival;
  }

  private Arrival awaitBatch() {
    Message message = peer.receive();
    if (message.kind() == Message.Kind.INVENTORY) {
      answer(message);
      message = peer.receive();
    }
    if (message.kind() != Message.Kind.BATCH || inventories == 0 || pending.size() == MAX_PENDING) {
      throw outOfTurn(message);
    }
    Arrival batch = new Arrival(message, forward);
    readAhead(batch.ids);
    return batch;
  }

  /** Keeps only the buffers that the other end also has, and replies with which those are. */
  @SuppressWarnings("FutureReturnValueIgnored") // The next send throws this send's failure.
  private void answer(Message inventory) {
    try (SavedBuffers saved = restoring) {
      restoring = null;
      if (saved != null) {
        saved.loadInto(buffers);
      }
    }
    inventories++;
    int count = inventory.getCount(Buffers.MAX_COUNT, 2 * Long.BYTES);
    Map<Long, Buffers.Entry> own = buffers.entries();
    BitSet matches = new BitSet(count);
    long[] shared = new long[count];
    int found = 0;
    for (int i = 0; i < count; i++) {
      long id = inventory.getLong();
      long hash = inventory.getLong();
      Buffers.Entry entry = own.get(id);
      if (entry != null && entry.hash == hash) {
        matches.set(i);
        shared[found++] = id;
      }
    }
    long[] sorted = Arrays.stream(shared, 0, found).sorted().toArray();
    buffers.retain(id -> Arrays.binarySearch(sorted, id) >= 0);
    if (count > 0) {
      byte[] bits = matches.toByteArray();
      peer.send(
          peer.begin(Message.Kind.MATCHES, Integer.BYTES + Message.padded(bits.length))
              .putBytes(bits));
    }
  }

  @Override
  public void receive(Tensor activations) {
    SegmentedTensor.requireWritable(activations);
    Arrival batch = arrived();
    batch.form.requireFit(heading, "activations", activations);
    run(
        () ->
            forward.decode(
                batch.form,
                batch.ids,
                Form.keyOf(batch.sizes),
                batch.modes,
                batch.message,
                activations));
    arrival = null;
    pending.add(batch.form);
    peer.recycle(batch.message);
  }

  @Override
  public CompletableFuture<Void> send(Tensor gradient) {
    requireOpen();
    Form form = oldest().as(SegmentedTensor.cast(gradient).dataType());
    form.requireFit(heading, "gradient", gradient);
    long bytes = Integer.BYTES + backward.maxBytes(form);
    admit(bytes, QUEUE_BYTES, settings.transport().peerTimeout());
    return call(
        () -> {
          long startNs = System.nanoTime();
          Message message =
              peer.begin(Message.Kind.GRADIENT, bytes).putInt(Form.codeOf(form.type()));
          backward.encode(form, gradient, message);
          pending.remove();
          return ship(message, form, startNs);
        });
  }

  @Override
  public void save(Path file) {
    requireOpen();
    if (restoring == null) {
      super.save(file);
    } else {
      restoring.copyTo(file);
    }
  }

  @Override
  @SuppressWarnings("FutureReturnValueIgnored") // The next send throws this send's failure.
  public void restore(Path file) {
    requireOpen();
    SavedBuffers saved = SavedBuffers.open(file);
    if (inventories == 0) {
      try (saved) {
        run(() -> saved.loadInto(buffers));
      }
      return;
    }
    try (SavedBuffers earlier = restoring) {
      restoring = saved;
      if (earlier == null) {
        run(() -> peer.send(peer.begin(Message.Kind.RESTORED, Long.BYTES).putLong(inventories)));
      }
    }
  }

  @Override
  public void close() {
    try {
      super.close();
    } finally {
      if (restoring != null) {
        restoring.close();
      }
      restoring = null;
      arrival = null;
    }
  }
}
