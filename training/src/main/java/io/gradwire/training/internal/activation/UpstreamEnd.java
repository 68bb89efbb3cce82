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

/** The earlier stage's end of an activation channel. Before its first batch, and after either end has restored, it sends an <i>inventory</i> of its buffers' ids and hashes, and both ends drop the buffers that they do not share. From then on they make the same changes in the same order, so a batch needs no reply. */
public final class UpstreamEnd extends End implements ActivationChannel.Upstream {
  /** A send waits while this many bytes are queued. */
  private static final long QUEUE_BYTES = 256 << 20;

  /** Gradients that came before the answer to an inventory. */
  private final Queue<Message> early = new ArrayDeque<>();

  private boolean inStep;

  private UpstreamEnd(Communicator world, int rank, ActivationOptions options) {
    super(world, rank, options, true);
  }

  public static Upstream open(Communicator world, int rank, ActivationOptions options) {
    UpstreamEnd end = new UpstreamEnd(world, rank, options);
    end.greet(options);
    return end;
  }

  @Override
  public CompletableFuture<Void> send(long[] samples, long[] shape, Tensor activations) {
    requireOpen();
    long length = Form.lengthOf(requireNonNull(shape, "shape"));
    if (length < 0 || requireNonNull(samples, "samples").length > Form.MAX_SAMPLES) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%sthere are %d samples of the shape %.200s; pass at most %d, with up to %d sizes"
                  + " that are not negative and 2^30 elements",
              heading,
              samples.length,
              Arrays.toString(shape),
              Form.MAX_SAMPLES,
              Form.MAX_DIMENSIONS));
    }
    Form form = new Form(samples.length, length, SegmentedTensor.cast(activations).dataType());
    form.requireFit(heading, "activations", activations);
    if (pending.size() == MAX_PENDING) {
      throw new IllegalStateException(
          heading
              + MAX_PENDING
              + " batches are awaiting their gradient, which is the limit; receive a gradient for each batch");
    }
    long bytes =
        3L * Integer.BYTES
            + (long) Long.BYTES * (shape.length + samples.length)
            + forward.maxBytes(form);
    admit(bytes, QUEUE_BYTES, settings.callTimeout());
    return call(
        () -> {
          if (!inStep) {
            compareInventories();
          }
          readAhead(samples);
          long startNs = System.nanoTime();
          Message batch = peer.begin(Message.Kind.BATCH, bytes);
          batch.putInt(Form.codeOf(form.type())).putLongs(shape).putLongs(samples);
          forward.encode(form, samples, Form.keyOf(shape), activations, batch);
          pending.add(form);
          return ship(batch, form, startNs);
        });
  }

  /** Makes both ends drop the buffers that differ. An empty inventory gets no reply, so a fresh start does not wait. */
  @SuppressWarnings("FutureReturnValueIgnored") // The next call throws this send's failure.
  private void compareInventories() {
    int count = buffers.entries().size();
    Message inventory =
        peer.begin(Message.Kind.INVENTORY, Integer.BYTES + 2L * Long.BYTES * count).putInt(count);
    buffers.entries().forEach((id, entry) -> inventory.putLong(id).putLong(entry.hash));
    peer.send(inventory);
    inventories++;
    inStep = true;
    if (count > 0) {
      Message answer = receiveData();
      for (;
          answer.kind() == Message.Kind.GRADIENT && early.size() < pending.size();
          answer = receiveData()) {
        early.add(answer);
      }
      if (answer.kind() != Message.Kind.MATCHES) {
        throw outOfTurn(answer);
      }
      BitSet matches = BitSet.valueOf(answer.getBytes((count + 7) / Byte.SIZE));
      PrimitiveIterator.OfInt places = IntStream.range(0, count).iterator();
      buffers.retain(id -> matches.get(places.nextInt()));
    }
  }

  /** The next message that is not a notice. There is at most one notice for each inventory. */
  private Message receiveData() {
    for (long before = 0; ; ) {
      Message message = peer.receive();
      if (message.kind() != Message.Kind.RESTORED) {
        return message;
      }
      long seen = message.getLong();
      if (seen <= before || seen > inventories) {
        throw outOfTurn(message);
      }
      before = seen;
      // If the peer restored before it saw the latest inventory, that inventory covers the restore.
      inStep &= seen < inventories;
      peer.recycle(message);
    }
  }

  @Override
  public void receive(Tensor gradient) {
    requireOpen();
    Form sent = oldest();
    sent.requireFit(heading, "gradient", gradient);
    SegmentedTensor.requireWritable(gradient);
    run(
        () -> {
          Message message = early.isEmpty() ? receiveData() : early.remove();
          if (message.kind() != Message.Kind.GRADIENT) {
            throw outOfTurn(message);
          }
          Form form = sent.as(Form.typeOf(message.getInt()));
          backward.decode(form, backward.modes(form, message), message, gradient);
          pending.remove();
          peer.recycle(message);
        });
  }

  @Override
  public void restore(Path file) {
    requireOpen();
    try (SavedBuffers saved = SavedBuffers.open(file)) {
      inStep = false;
      run(() -> saved.loadInto(buffers));
    }
  }
}
