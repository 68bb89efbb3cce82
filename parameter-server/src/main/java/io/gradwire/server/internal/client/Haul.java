package io.gradwire.server.internal.client;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.FrameCodec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.server.internal.terms.Codecs;
import io.gradwire.server.internal.terms.Declaration;
import io.gradwire.server.internal.terms.Range;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Verdict;
import io.gradwire.server.internal.wire.Want;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.LongSupplier;
import org.jspecify.annotations.Nullable;

/** Receives what one server sends in reply to a session's pulls. For most tensors it keeps a local copy of the server's range, and applies values and deltas to it as they arrive. For an {@linkplain Declaration#isReplaced averaging-only} tensor it keeps the frames of the requested rounds. */
final class Haul implements Line.Sink {
  private final Declaration declaration;
  private final Range range;
  private final Kernels kernels;
  private final FrameCodec codec;
  private final Map<Long, PagedFrame> rounds = new HashMap<>();
  private final Map<Long, byte[]> verdicts = new HashMap<>();

  /** During a full pull: the offset at which the values of each version start. */
  private final NavigableMap<Long, Long> starts = new TreeMap<>();

  private PagedFrame spare = new PagedFrame();
  private @Nullable PagedFrame handout;
  private @Nullable Tensor copy;
  private @Nullable Tensor change;
  private long keptBytes;
  private long filled;
  private long held = Want.NONE;
  private boolean exact;

  long decodeNs;

  private final LongSupplier stopwatch;

  Haul(
      Declaration declaration,
      Range range,
      Kernels kernels,
      KernelChoice choice,
      LongSupplier stopwatch) {
    this.declaration = declaration;
    this.range = range;
    this.kernels = kernels;
    this.stopwatch = stopwatch;
    codec = Codecs.open(declaration.pulls(), range, choice);
  }

  /** Describes what the server must send to bring the local copy up to date. */
  Want want() {
    return new Want(exact || declaration.isReplaced() ? Want.Kind.CHANGES : Want.Kind.WHOLE, held);
  }

  @Override
  public void begin() {
    rounds.values().stream().findAny().ifPresent(frame -> spare = frame);
    rounds.clear();
    verdicts.clear();
    starts.clear();
    handout = null;
    keptBytes = 0;
    filled = 0;
  }

  @Override
  public PagedFrame room(Reply head, long size) {
    Reply.Kind kind = head instanceof Reply.Enclosure enclosure ? enclosure.kind() : null;
    long most =
        kind == null
            ? Float.BYTES * Reply.Values.MAX_LENGTH
            : switch (kind) {
              case CHANGE -> codec.maxFrameBytes(0);
              case HANDOUT -> Range.maxHandoutBytes(declaration.layout());
              default -> Verdict.MAX_BYTES;
            };
    if (size > most
        || keptBytes > range.historyBytes() + codec.maxFrameBytes(0) + 2L * Verdict.MAX_BYTES) {
      throw new MalformedException("sent more data than the tensor's size allows");
    }
    PagedFrame frame = kind == null || kind == Reply.Kind.CHANGE ? spare : new PagedFrame();
    frame.resizeKeepingRoom(size);
    return frame;
  }

  @Override
  public void take(Reply head, PagedFrame body) {
    long startNs = stopwatch.getAsLong();
    if (head instanceof Reply.Values values) {
      overwrite(values, body);
    } else if (head instanceof Reply.Enclosure enclosure
        && enclosure.kind() == Reply.Kind.CHANGE
        && !declaration.isReplaced()) {
      add(enclosure.version(), body);
    } else if (head instanceof Reply.Enclosure enclosure) {
      keptBytes += Long.SIZE + body.size();
      switch (enclosure.kind()) {
        case CHANGE -> {
          rounds.put(enclosure.version(), body);
          spare = new PagedFrame();
        }
        case VERDICT -> verdicts.put(enclosure.version(), body.toByteArray());
        default -> handout = body;
      }
    }
    decodeNs += stopwatch.getAsLong() - startNs;
  }

  private Tensor copy() {
    if (copy == null) {
      copy = SegmentedTensor.zeros(range.length());
    }
    return copy;
  }

  private void overwrite(Reply.Values values, PagedFrame body) {
    long length = body.size() / Float.BYTES;
    if (values.offset() == 0) {
      starts.clear();
      filled = 0;
    }
    if (declaration.isReplaced() || values.offset() != filled || length > range.length() - filled) {
      throw new MalformedException("sent values at an unexpected offset");
    }
    exact = false;
    starts.putIfAbsent(values.version(), filled);
    kernels.copy(
        body.asTensor(0, length, DataType.FLOAT32), range.inOrder(copy()).slice(filled, length));
    filled += length;
  }

  /** Adds a delta to the values that are older than it, with the same arithmetic as the server. */
  private void add(long version, PagedFrame frame) {
    if (starts.isEmpty() && !(exact && version > held)) {
      throw new MalformedException("sent a delta that does not follow the client's version");
    }
    change = change == null ? SegmentedTensor.zeros(range.length()) : change;
    codec.decompress(frame, change);
    Map.Entry<Long, Long> newer = starts.ceilingEntry(version);
    long length =
        Math.min(range.live().length(), newer == null ? Long.MAX_VALUE : newer.getValue());
    Tensor older = range.live().in(copy()).slice(0, length);
    kernels.sum(
        List.of(older, range.live().in(change).slice(0, length)), Weights.firstPlus(1), older);
    held = starts.isEmpty() ? version : held;
  }

  /** Records the version that the local copy has after a complete reply. */
  void settle(Reply.Answer answer) {
    held = answer.version();
    exact = answer.flag();
  }

  long held() {
    return held;
  }

  /** Overwrites this server's range of {@code whole} with the local copy, or for an averaging-only tensor with the mean of the given round. */
  void deliver(long version, Tensor whole) {
    long startNs = stopwatch.getAsLong();
    Tensor out = range.in(whole);
    PagedFrame frame = rounds.get(version);
    if (!declaration.isReplaced()) {
      kernels.copy(copy(), out);
    } else if (frame == null) {
      kernels.clear(out);
    } else {
      codec.decompress(frame, out);
    }
    decodeNs += stopwatch.getAsLong() - startNs;
  }

  Optional<Verdict> verdict(long version) {
    return Optional.ofNullable(verdicts.get(version)).map(Verdict::decode);
  }

  /** The round summary that came with the answer to a push, if any. */
  Optional<Verdict> ownVerdict() {
    return verdicts.values().stream().findAny().map(Verdict::decode);
  }

  @Nullable Frame takeHandout() {
    Frame taken = handout;
    handout = null;
    return taken;
  }

  void close() {
    codec.close();
    begin();
    spare = new PagedFrame();
    copy = null;
    change = null;
  }
}
