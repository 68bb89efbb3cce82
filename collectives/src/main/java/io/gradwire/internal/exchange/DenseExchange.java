package io.gradwire.internal.exchange;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ExchangePattern;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.wire.MalformedMessageException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Reduces uncompressed tensors chunk by chunk, with one of two algorithms. In an elastic group the
 * result goes to the buffer pool, so that the input survives for a retry. Otherwise it overwrites
 * the input.
 *
 * <ul>
 *   <li>Gather: every member receives every tensor and combines them itself. Half a round trip, and
 *       N-1 tensors sent.
 *   <li>Owners: each member combines one range and sends the result to all. This is a direct
 *       reduce-scatter and all-gather whose phases overlap. One round trip, and 2(N-1)/N tensors
 *       sent on average over the members, whose {@link OwnerShares} may differ.
 * </ul>
 *
 * <p>A probe round measures the links by sending the same bytes in another order. In each turn, all
 * members send addends to one owner only, and they move on when all have that owner's results. The
 * rest of the tensor follows as usual.
 *
 * <p>The transport's flow control cannot deadlock it. A result is consumed on arrival. An addend is
 * consumed as soon as the other addends of its chunk are there, even if the result cannot be sent
 * yet. A turn depends only on earlier turns, whose messages are ahead of its own on every
 * connection.
 */
public final class DenseExchange extends RoundExchange {
  private static final int ADDEND = 0;
  private static final int RESULT = 1;

  private static final int MIN_CHUNK_BYTES = 32 * 1024;
  private static final int CHUNKS_PER_RANGE = 32;

  /** Computes one chunk of the result from the members' addends. */
  public interface Combiner {
    /** Receives every member's contribution, before any chunk is combined. */
    default void beginCombining(List<RoundContributionMetadata> contributions) {}

    /**
     * Whether only one member contributes, as in a broadcast. Such a round is not used to measure
     * the links.
     */
    default boolean hasSingleContributor() {
      return false;
    }

    /**
     * Combines the contributors' addends into {@code out}, which starts at {@code offset} in the
     * tensor.
     */
    void combine(long offset, List<Tensor> addends, Tensor out);
  }

  /**
   * The range that one member combines, and the traffic with it. Positions count elements from the
   * start of the tensor.
   */
  private static final class PeerProgress {
    final Queue<DataMessage> addends = new ArrayDeque<>();
    final Queue<DataMessage> results = new ArrayDeque<>();
    long rangeStart;
    long rangeEnd;

    /** The end of the part of the range that is sent during this member's probe turn. */
    long turnEnd;

    boolean contributes;
    long addendsSent;
    long addendsReceived;
    long resultsSent;
    long resultsReceived;
  }

  private final int self;
  private final Tensor tensor;
  private final RoundBufferPool pool;
  private final Kernels kernels;
  private final Combiner combiner;
  private final boolean gather;
  private final PeerProgress[] progressByMember;
  private final PeerProgress own;
  private @Nullable BandwidthProber prober;
  private int chunkLength;
  private BandwidthProbeBarrier probeBarrier;
  private Tensor output;
  private List<Frame> parts = List.of();
  private boolean allOpened;
  private boolean noContributors;
  private long combinedUpTo;

  /**
   * No result is sent until this position has been combined. See {@link
   * BandwidthProber#batchesResults}.
   */
  private long holdResultsUntil;

  public DenseExchange(
      int self,
      int members,
      RoundBufferPool pool,
      Tensor tensor,
      Kernels kernels,
      Combiner combiner) {
    super(RoundResult.Format.DENSE);
    this.pool = pool;
    output = tensor;
    this.self = self;
    this.tensor = tensor;
    this.kernels = kernels;
    this.combiner = combiner;
    long bytes = tensor.length() * tensor.dataType().bytes();
    gather =
        AlgorithmSelector.choose(ExchangePattern.AUTO, bytes, members, true)
            == ExchangePattern.GATHER;
    progressByMember =
        Stream.generate(PeerProgress::new).limit(members).toArray(PeerProgress[]::new);
    own = progressByMember[self];
    probeBarrier = new BandwidthProbeBarrier(self, members, List.of());
  }

  @Override
  void begin(BandwidthProber viewProber) {
    prober = viewProber;
    long length = tensor.length();
    int elementBytes = tensor.dataType().bytes();
    long typicalRangeLength = length;
    if (gather) {
      for (PeerProgress progress : progressByMember) {
        progress.rangeEnd = length;
      }
    } else {
      TensorPartition partition =
          viewProber.partition(length, elementBytes, !combiner.hasSingleContributor());
      typicalRangeLength =
          partition.isProbe()
              ? partition.turnLength()
              : (length + progressByMember.length - 1) / progressByMember.length;
      List<Integer> turns = partition.probedOwners();
      probeBarrier = new BandwidthProbeBarrier(self, progressByMember.length, turns);
      long[] bounds = partition.rangeBounds(length);
      for (int member = 0; member < progressByMember.length; member++) {
        progressByMember[member].rangeStart = bounds[member];
        progressByMember[member].turnEnd =
            bounds[member] + (turns.contains(member) ? partition.turnLength() : 0);
        progressByMember[member].rangeEnd = bounds[member + 1];
      }
      holdResultsUntil = viewProber.batchesResults() ? (own.rangeStart + own.rangeEnd) / 2 : 0;
    }
    // Small chunks let an owner start sending results early. Gather sends no results, so it uses
    // the largest.
    long chunkBytes =
        gather
            ? DataMessage.MAX_BYTES
            : Long.highestOneBit(typicalRangeLength * elementBytes / CHUNKS_PER_RANGE);
    chunkLength =
        (int) Math.max(MIN_CHUNK_BYTES, Math.min(DataMessage.MAX_BYTES, chunkBytes)) / elementBytes;
    combinedUpTo = own.rangeStart;
    for (PeerProgress progress : progressByMember) {
      progress.addendsSent = progress.rangeStart;
      progress.addendsReceived = own.rangeStart;
      progress.resultsSent = gather ? own.rangeEnd : own.rangeStart;
      progress.resultsReceived = gather ? progress.rangeEnd : progress.rangeStart;
    }
  }

  /** Returns roughly how many bytes a member sends for a tensor of this size. */
  public static double bytesSent(long bytes, int members) {
    return AlgorithmSelector.bytesSent(
        AlgorithmSelector.choose(ExchangePattern.AUTO, bytes, members, true), bytes, members);
  }

  @Override
  void onMemberOpened(int member, RoundContributionMetadata contribution) {
    progressByMember[member].contributes = contribution.contributes();
  }

  @Override
  void onAllOpened(List<RoundContributionMetadata> contributions) {
    allOpened = true;
    noContributors = contributions.stream().noneMatch(RoundContributionMetadata::contributes);
    if (pool.retainsResults()) {
      PagedFrame buffer = pool.denseBuffer(tensor.length() * tensor.dataType().bytes());
      output = buffer.asTensor(0, tensor.length(), tensor.dataType());
      parts = List.of(buffer);
    }
    if (noContributors) {
      kernels.clear(output);
    } else {
      combiner.beginCombining(contributions);
    }
  }

  private boolean advanceProbeTurn(RoundSender sender) {
    if (probeBarrier.isOver()) {
      return false;
    }
    PeerProgress owner = progressByMember[probeBarrier.currentOwner()];
    boolean progressed =
        probeBarrier.step(sender, owner == own || owner.resultsReceived >= owner.turnEnd);
    if (!probeBarrier.isOver() && progressByMember[probeBarrier.currentOwner()] != owner) {
      requireNonNull(prober).onNextTurn();
    }
    return progressed;
  }

  private int chunkLengthAt(long position, PeerProgress range) {
    return (int)
        Math.min(
            chunkLength, (position < range.turnEnd ? range.turnEnd : range.rangeEnd) - position);
  }

  @Override
  void receive(int member, DataMessage dataMessage) {
    PeerProgress progress = progressByMember[member];
    if (dataMessage.phase() == ADDEND
        && progress.contributes
        && isNext(dataMessage, progress.addendsReceived, own)) {
      measure(self, dataMessage);
      progress.addendsReceived += chunkLengthAt(dataMessage.offset(), own);
      progress.addends.add(dataMessage);
    } else if (dataMessage.phase() == RESULT
        && isNext(dataMessage, progress.resultsReceived, progress)
        && (!own.contributes || dataMessage.offset() < progress.addendsSent)) {
      measure(member, dataMessage);
      progress.resultsReceived += chunkLengthAt(dataMessage.offset(), progress);
      progress.results.add(dataMessage);
    } else if (dataMessage.phase() == BandwidthProbeBarrier.PHASE) {
      probeBarrier.receive(member, dataMessage);
    } else {
      throw new MalformedMessageException("sent a chunk out of order or of the wrong size");
    }
  }

  private void measure(int owner, DataMessage dataMessage) {
    if (dataMessage.offset() < progressByMember[owner].turnEnd) {
      requireNonNull(prober).recordArrival(owner, dataMessage.size());
    }
  }

  private boolean isNext(DataMessage dataMessage, long position, PeerProgress range) {
    return dataMessage.offset() == position
        && position < range.rangeEnd
        && dataMessage.size() == chunkLengthAt(position, range) * tensor.dataType().bytes();
  }

  @Override
  boolean step(RoundSender sender) {
    boolean progressed = false;
    for (int i = 1; i < progressByMember.length && !noContributors; i++) {
      int peer = (self + i) % progressByMember.length;
      progressed |= sendNext(sender, peer);
      progressed |= allOpened && takeResult(progressByMember[peer]);
    }
    if (allOpened && !noContributors) {
      progressed |= combineNext();
      progressed |= advanceProbeTurn(sender);
    }
    return progressed;
  }

  /** Addends go first, so that results fill the link while the last addends are in flight. */
  private boolean sendNext(RoundSender sender, int peer) {
    PeerProgress progress = progressByMember[peer];
    boolean addend = owesAddends(progress) && maySendAddendsTo(peer);
    boolean result = progress.resultsSent < combinedUpTo && combinedUpTo >= holdResultsUntil;
    if (!(addend || result) || !sender.isWritable(peer)) {
      return false;
    }
    if (addend) {
      progress.addendsSent += send(sender, peer, ADDEND, progress.addendsSent, progress, tensor);
    } else {
      progress.resultsSent += send(sender, peer, RESULT, progress.resultsSent, own, output);
    }
    return true;
  }

  /**
   * The first probe turn waits until every member has opened, so that a late member does not look
   * like a slow link.
   */
  private boolean maySendAddendsTo(int peer) {
    return probeBarrier.isOver()
        || (allOpened
            && probeBarrier.currentOwner() == peer
            && progressByMember[peer].addendsSent < progressByMember[peer].turnEnd);
  }

  private boolean owesAddends(PeerProgress progress) {
    return own.contributes && progress.addendsSent < progress.rangeEnd;
  }

  private int send(
      RoundSender sender, int peer, int phase, long position, PeerProgress range, Tensor source) {
    int length = chunkLengthAt(position, range);
    DataType type = tensor.dataType();
    sender.sendData(
        peer,
        phase,
        position,
        length * type.bytes(),
        bytes -> kernels.copy(source.slice(position, length), Tensor.wrap(bytes, type)));
    return length;
  }

  private boolean takeResult(PeerProgress progress) {
    if (progress.results.isEmpty()) {
      return false;
    }
    try (DataMessage dataMessage = progress.results.remove()) {
      Tensor result = Tensor.wrap(dataMessage.bytes(), tensor.dataType());
      kernels.copy(result, output.slice(dataMessage.offset(), result.length()));
    }
    return true;
  }

  private boolean combineNext() {
    if (combinedUpTo == own.rangeEnd) {
      return false;
    }
    for (PeerProgress progress : progressByMember) {
      // Under gather the result may overwrite our own addend, so that must have been sent to
      // everyone first.
      boolean unsent = gather && own.contributes && progress.addendsSent <= combinedUpTo;
      if (progress != own && (unsent || (progress.contributes && progress.addends.isEmpty()))) {
        return false;
      }
    }
    Tensor out = output.slice(combinedUpTo, chunkLengthAt(combinedUpTo, own));
    List<Tensor> addends = new ArrayList<>(progressByMember.length);
    for (PeerProgress progress : progressByMember) {
      if (progress.contributes) {
        addends.add(
            progress == own
                ? (pool.retainsResults() ? tensor.slice(combinedUpTo, out.length()) : out)
                : Tensor.wrap(progress.addends.element().bytes(), tensor.dataType()));
      }
    }
    combiner.combine(combinedUpTo, addends, out);
    for (PeerProgress progress : progressByMember) {
      if (progress != own && progress.contributes) {
        progress.addends.remove().close();
      }
    }
    combinedUpTo += out.length();
    return true;
  }

  @Override
  boolean awaitsDataFrom(int peer) {
    PeerProgress progress = progressByMember[peer];
    return !noContributors
        && ((progress.contributes && progress.addendsReceived < own.rangeEnd)
            || progress.resultsReceived < progress.rangeEnd
            || probeBarrier.awaitsReportFrom(peer));
  }

  @Override
  boolean owesDataTo(int peer) {
    return !noContributors
        && (owesAddends(progressByMember[peer])
            || progressByMember[peer].resultsSent < own.rangeEnd
            || probeBarrier.owesReportTo(peer));
  }

  @Override
  List<Frame> resultParts() {
    return parts;
  }

  @Override
  boolean isLocalWorkDone() {
    boolean settled = combinedUpTo == own.rangeEnd;
    for (PeerProgress progress : progressByMember) {
      settled &= progress.results.isEmpty();
    }
    return noContributors || settled;
  }

  @Override
  void discard() {
    for (PeerProgress progress : progressByMember) {
      for (Queue<DataMessage> held : List.of(progress.addends, progress.results)) {
        held.forEach(DataMessage::close);
        held.clear();
      }
    }
  }
}
