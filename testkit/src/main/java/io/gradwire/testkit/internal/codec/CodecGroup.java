package io.gradwire.testkit.internal.codec;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.FrameCodec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.Pieces;
import io.gradwire.compress.internal.codec.Routing;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Weights;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.IntStream;

/** Runs the codecs of all ranks of a group on one thread with no network, chunk by chunk as an exchange would. The contract suite and the codec tests use it. */
public final class CodecGroup implements AutoCloseable {
  private static final String KIND = "codec";

  private final Layout layout;
  private final PartView frozen;
  private final List<FrameCodec> codecs = new ArrayList<>();
  private final List<Pieces> cuts = new ArrayList<>();
  private final long[] bytesSent;
  private final List<List<Frame>> received = new ArrayList<>();
  private long step;

  /**
   * How the chunks of one attempt are routed. Chunks that cannot be merged are always gathered.
   *
   * @param shift the owner of a chunk is rank (chunk + shift) mod size
   * @param siteSize if above 1, each set of this many ranks first merges its addends locally
   */
  public record Route(boolean owners, int shift, int siteSize) {
    public static final Route GATHER = new Route(false, 0, 1);

    public static Route owners(int shift) {
      return new Route(true, shift, 1);
    }
  }

  /** The kernel backend that {@code GRADWIRE_KERNELS} names, on three threads. */
  public static KernelChoice chosen() {
    return new KernelChoice(KernelChoice.from(System.getenv()).form(), 3);
  }

  /** Creates a group whose even ranks run the {@link #chosen} kernels, and whose odd ranks run the scalar kernels on one thread. */
  public CodecGroup(String spec, Layout layout, int size) {
    this(
        spec,
        layout,
        IntStream.range(0, size)
            .mapToObj(rank -> rank % 2 == 0 ? chosen() : new KernelChoice("scalar", 1))
            .toList());
  }

  public CodecGroup(String spec, Layout layout, List<KernelChoice> ranks) {
    this.layout = layout;
    frozen = PartView.of(layout, Layout.Kind.FROZEN);
    bytesSent = new long[ranks.size()];
    for (KernelChoice choice : ranks) {
      FrameCodec codec = CodecSpec.parse(spec).codec(layout, choice);
      codecs.add(codec);
      cuts.add(codec.pieces(ranks.size()));
    }
  }

  public int size() {
    return codecs.size();
  }

  public FrameCodec codec(int rank) {
    return codecs.get(rank);
  }

  public Pieces pieces(int rank) {
    return cuts.get(rank);
  }

  /** The frames of a chunk that every rank decoded in the last attempt. */
  public List<Frame> received(int piece) {
    return received.get(piece);
  }

  /** The largest number of bytes that any rank has sent, without message headers. */
  public long mostBytesSent() {
    return Arrays.stream(bytesSent).max().orElse(0);
  }

  /** Runs one round, which overwrites each rank's gradient with the mean. It makes one attempt for each route, and commits only the last. */
  public void step(List<Tensor> gradients, Route... attempts) {
    for (int rank = 0; rank < size(); rank++) {
      pieces(rank).begin(gradients.get(rank), new Pieces.Turn(step, 1, size(), rank));
    }
    Map<Integer, List<Frame>> terms = new HashMap<>();
    for (Route route : attempts) {
      received.clear();
      for (int rank = 0; rank < size(); rank++) {
        pieces(rank).attempt(step, rank, gradients.get(rank).dataType());
      }
      for (int piece = 0; piece < pieces(0).count(); piece++) {
        if (!terms.containsKey(piece) || pieces(0).after(piece) >= 0) {
          terms.put(piece, encode(piece));
        }
        List<Frame> arrived = travel(piece, requireNonNull(terms.get(piece)), route);
        received.add(arrived);
        for (int rank = 0; rank < size(); rank++) {
          pieces(rank)
              .decodeAndSum(piece, arrived, Weights.mean(arrived.size()), gradients.get(rank));
        }
      }
    }
    cuts.forEach(Pieces::commit);
    float[] zeros = new float[(int) frozen.length()];
    gradients.forEach(gradient -> frozen.in(gradient).write(0, zeros, 0, zeros.length));
    step++;
  }

  private List<Frame> encode(int piece) {
    return cuts.stream().map(cut -> written(piece, out -> cut.encode(piece, out))).toList();
  }

  private Frame written(int piece, Consumer<PagedFrame> writer) {
    PagedFrame out = new PagedFrame();
    writer.accept(out);
    if (out.size() > pieces(0).maxBytes(piece, step)) {
      throw new AssertionError(
          String.format(
              Locale.ROOT,
              "chunk %d has %d bytes, and its bound is %d",
              piece,
              out.size(),
              pieces(0).maxBytes(piece, step)));
    }
    return out;
  }

  private List<Frame> travel(int piece, List<Frame> terms, Route route) {
    if (!route.owners || pieces(0).routing(piece) == Routing.UNMERGED) {
      IntStream.range(0, size())
          .forEach(rank -> bytesSent[rank] += terms.get(rank).size() * (size() - 1));
      return terms;
    }
    int owner = (piece + route.shift) % size();
    List<Frame> sums = new ArrayList<>();
    for (int first = 0; first < size(); first += route.siteSize) {
      List<Frame> site = terms.subList(first, first + route.siteSize);
      int merger = first + owner % route.siteSize;
      sums.add(site.size() == 1 ? site.get(0) : merge(piece, merger, site, site.size()));
      bytesSent[merger] += merger == owner ? 0 : sums.get(sums.size() - 1).size();
    }
    Frame sum = merge(piece, owner, sums, size());
    bytesSent[owner] += sum.size() * (size() - 1);
    return List.of(sum);
  }

  private Frame merge(int piece, int rank, List<Frame> terms, int worth) {
    return written(
        piece, out -> pieces(rank).merge(piece, terms, Weights.mean(terms.size()), worth, out));
  }

  /** Saves a rank's codec state, and checks that it is within the codec's size bound. */
  public Frame state(int rank) {
    Contents out = new Contents(KIND);
    codec(rank).save(out);
    if (out.size() - new Contents(KIND).size() > codec(rank).maxStateBytes()) {
      throw new AssertionError(
          "the state is larger than its bound of " + codec(rank).maxStateBytes());
    }
    return out.toFrame();
  }

  public static Checkpoint open(Frame state) {
    return Checkpoint.of(state, KIND, "a rank's state");
  }

  /** Takes over another group's state and step, like a job that resumes. The number of ranks may differ. */
  public void resume(CodecGroup saved) {
    codecs.forEach(FrameCodec::reset);
    for (int rank = 0; rank < saved.size(); rank++) {
      codec(rank % size()).absorb(open(saved.state(rank)), (float) size() / saved.size());
    }
    step = saved.step;
  }

  /** What the group has not yet delivered of each element: the mean over the ranks of their residuals and owner residuals. */
  public double[] undelivered() {
    double[] sum = new double[(int) layout.length()];
    for (int rank = 0; rank < size(); rank++) {
      Checkpoint state = open(state(rank));
      for (Layout.Part part : layout.parts()) {
        float[] values = new float[(int) part.length()];
        for (String name : List.of("residual/" + part.name(), "carry/" + part.name())) {
          if (state.has(name)) {
            state.read(name, Tensor.wrap(values));
            IntStream.range(0, values.length)
                .forEach(i -> sum[(int) part.offset() + i] += values[i]);
          }
        }
      }
    }
    return Arrays.stream(sum).map(total -> total / size()).toArray();
  }

  @Override
  public void close() {
    codecs.forEach(FrameCodec::close);
  }
}
