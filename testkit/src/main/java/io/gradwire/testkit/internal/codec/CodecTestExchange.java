package io.gradwire.testkit.internal.codec;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.CodecChunk;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.ExchangePattern;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.IntStream;

/**
 * Runs the codecs of all ranks of a group on one thread with no network, chunk by chunk as an
 * exchange would. The contract suite and the codec tests use it.
 */
public final class CodecTestExchange implements AutoCloseable {
  private static final String KIND = "codec";

  private final Layout layout;
  private final PartView frozen;
  private final List<StatefulCodec> codecs = new ArrayList<>();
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
  public static KernelChoice configuredKernels() {
    return new KernelChoice(KernelChoice.from(System.getenv()).backend(), 3);
  }

  /**
   * Creates a group whose even ranks run the {@link #configuredKernels} kernels, and whose odd
   * ranks run the scalar kernels on one thread.
   */
  public CodecTestExchange(String spec, Layout layout, int size) {
    this(
        spec,
        layout,
        IntStream.range(0, size)
            .mapToObj(rank -> rank % 2 == 0 ? configuredKernels() : new KernelChoice("scalar", 1))
            .toList());
  }

  public CodecTestExchange(String spec, Layout layout, List<KernelChoice> ranks) {
    this.layout = layout;
    frozen = PartView.of(layout, Layout.Kind.FROZEN);
    bytesSent = new long[ranks.size()];
    for (KernelChoice choice : ranks) {
      codecs.add(CodecSpec.parse(spec).codec(layout, choice, ranks.size()));
    }
  }

  public int size() {
    return codecs.size();
  }

  public StatefulCodec codec(int rank) {
    return codecs.get(rank);
  }

  public CodecChunk chunk(int rank, int chunk) {
    return codec(rank).chunks().get(chunk);
  }

  /** The frames of a chunk that every rank decoded in the last attempt. */
  public List<Frame> received(int chunk) {
    return received.get(chunk);
  }

  /** The largest number of bytes that any rank has sent, without message headers. */
  public long maxBytesSent() {
    return Arrays.stream(bytesSent).max().orElse(0);
  }

  /**
   * Runs one round, which overwrites each rank's gradient with the mean. It makes one attempt for
   * each route, and commits only the last.
   */
  public void step(List<Tensor> gradients, Route... attempts) {
    for (int rank = 0; rank < size(); rank++) {
      codec(rank).begin(gradients.get(rank), new StatefulCodec.StepParams(step, 1, size(), rank));
    }
    Map<Integer, List<Frame>> addends = new HashMap<>();
    for (Route route : attempts) {
      received.clear();
      for (int rank = 0; rank < size(); rank++) {
        codec(rank).beginAttempt(step, rank, gradients.get(rank));
      }
      for (int chunk = 0; chunk < codec(0).chunks().size(); chunk++) {
        if (!addends.containsKey(chunk) || chunk(0, chunk).needsPrevious()) {
          addends.put(chunk, encode(chunk));
        }
        List<Frame> arrived = routeChunk(chunk, requireNonNull(addends.get(chunk)), route);
        received.add(arrived);
        for (int rank = 0; rank < size(); rank++) {
          chunk(rank, chunk).decodeAndSum(arrived, SumCoefficients.mean(arrived.size()));
        }
      }
    }
    codecs.forEach(StatefulCodec::commit);
    float[] zeros = new float[(int) frozen.length()];
    gradients.forEach(gradient -> frozen.view(gradient).write(0, zeros, 0, zeros.length));
    step++;
  }

  private List<Frame> encode(int chunk) {
    return codecs.stream()
        .map(codec -> writeBounded(chunk, codec.chunks().get(chunk)::encode))
        .toList();
  }

  private Frame writeBounded(int chunk, Consumer<PagedFrame> writer) {
    PagedFrame out = new PagedFrame();
    writer.accept(out);
    long bound = chunk(0, chunk).maxBytes(step);
    if (out.size() > bound) {
      throw new AssertionError(
          "chunk " + chunk + " has " + out.size() + " bytes, and its bound is " + bound);
    }
    return out;
  }

  private List<Frame> routeChunk(int chunk, List<Frame> addends, Route route) {
    if (!route.owners || codec(0).routing(chunk) == ExchangePattern.UNMERGED) {
      IntStream.range(0, size())
          .forEach(rank -> bytesSent[rank] += addends.get(rank).size() * (size() - 1));
      return addends;
    }
    int owner = (chunk + route.shift) % size();
    List<Frame> sums = new ArrayList<>();
    for (int first = 0; first < size(); first += route.siteSize) {
      List<Frame> site = addends.subList(first, first + route.siteSize);
      int merger = first + owner % route.siteSize;
      sums.add(site.size() == 1 ? site.get(0) : merge(chunk, merger, site, site.size()));
      bytesSent[merger] += merger == owner ? 0 : sums.get(sums.size() - 1).size();
    }
    Frame sum = merge(chunk, owner, sums, size());
    bytesSent[owner] += sum.size() * (size() - 1);
    return List.of(sum);
  }

  private Frame merge(int chunk, int rank, List<Frame> addends, int contributors) {
    SumCoefficients mean = SumCoefficients.mean(addends.size());
    return writeBounded(chunk, out -> chunk(rank, chunk).merge(addends, mean, contributors, out));
  }

  /** Saves a rank's codec state, and checks that it is within the codec's size bound. */
  public Frame saveState(int rank) {
    CheckpointWriter out = new CheckpointWriter(KIND);
    codec(rank).save(out);
    if (out.size() - new CheckpointWriter(KIND).size() > codec(rank).maxStateBytes()) {
      throw new AssertionError(
          "the state is larger than its bound of " + codec(rank).maxStateBytes());
    }
    return out.toFrame();
  }

  public static CheckpointEntryReader openState(Frame state) {
    return CheckpointEntryReader.of(state, KIND, "a rank's state");
  }

  /**
   * Takes over another group's state and step, like a job that resumes. The number of ranks may
   * differ.
   */
  public void resume(CodecTestExchange saved) {
    codecs.forEach(StatefulCodec::reset);
    for (int rank = 0; rank < saved.size(); rank++) {
      codec(rank % size()).absorb(openState(saved.saveState(rank)), (float) size() / saved.size());
    }
    step = saved.step;
  }

  /**
   * What the group has not yet delivered of each element: the mean over the ranks of their
   * residuals and owner residuals.
   */
  public double[] undelivered() {
    double[] sum = new double[(int) layout.length()];
    for (int rank = 0; rank < size(); rank++) {
      CheckpointEntryReader state = openState(saveState(rank));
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
    codecs.forEach(StatefulCodec::close);
  }
}
