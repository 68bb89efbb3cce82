package io.gradwire.compress.internal.codec.state;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.BiConsumer;
import java.util.function.ObjLongConsumer;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The error feedback of one codec: the residuals of its ranges, and their entries in a checkpoint.
 * A codec with feedback off has no range.
 *
 * <p>The entries are per part and in the layout's order, so that the order of the parts, their
 * grouping into ranges and the world size do not matter. A part without entries holds zeros. They
 * are read in pieces, so that loading needs no second copy of the state.
 */
public final class ErrorFeedback implements CodecState {
  private static final String RESIDUAL = "residual/";
  private static final String VELOCITY = "velocity/";
  private static final String OWNER_RESIDUAL = "carry/";
  private static final int PIECE_LENGTH = 1 << 18;

  private final Kernels kernels;
  private final List<RangeResiduals> ranges = new ArrayList<>();
  private final Set<String> ignored = new HashSet<>();

  public ErrorFeedback(Kernels kernels) {
    this.kernels = kernels;
  }

  /** Adds a range of parts, and returns its residuals. */
  public RangeResiduals addRange(PartView parts, boolean withMomentum, OwnerSlicing slicing) {
    RangeResiduals range = new RangeResiduals(kernels, parts, withMomentum, slicing);
    ranges.add(range);
    return range;
  }

  /** Adds a range that has no momentum, and whose owners drop nothing. */
  public RangeResiduals addRange(PartView parts) {
    return addRange(parts, false, new OwnerSlicing.Contiguous(List.of(0L, parts.length())));
  }

  /**
   * Skips a part's entries when loading, for a part that is sent exactly and so saves only zeros.
   */
  public void ignore(String partName) {
    ignored.add(RESIDUAL + partName);
  }

  /** A live view of one part's own residual, or null if it has none yet. */
  public @Nullable Tensor residualOf(String partName) {
    for (RangeResiduals range : ranges) {
      long at = 0;
      for (Layout.Part part : range.parts.parts()) {
        if (part.name().equals(partName) && range.hasOwn()) {
          return range.own().residualToChange().slice(at, part.length());
        }
        at += part.length();
      }
    }
    return null;
  }

  public void beginAttempt() {
    ranges.forEach(range -> range.owner().beginAttempt());
  }

  public void commit() {
    ranges.forEach(range -> range.owner().commit(range::own));
  }

  /** The sum of squares of the rank's own residuals. Costs one pass over them. */
  public double sumOfSquares() {
    return ranges.stream()
        .mapToDouble(range -> range.hasOwn() ? range.own().sumOfSquares() : 0)
        .sum();
  }

  @Override
  public void save(CheckpointWriter out) {
    for (RangeResiduals range : ranges) {
      if (range.hasOwn()) {
        forEachOwnEntry(range, out::put);
      }
      Tensor owned = range.owner().wholeRange();
      if (owned != null) {
        range.parts.forEach(
            (part, at) -> {
              Tensor error = owned.slice(at, part.length());
              if (kernels.maxMagnitude(error) > 0) {
                out.put(OWNER_RESIDUAL + part.name(), error);
              }
            });
      }
    }
  }

  @Override
  public long maxStateBytes() {
    long bytes = 0;
    for (RangeResiduals range : ranges) {
      for (Layout.Part part : range.parts.parts()) {
        bytes += entryBytes(RESIDUAL, part);
        bytes += range.hasMomentum ? entryBytes(VELOCITY, part) : 0;
        bytes += hasOwnerResidual(part) ? entryBytes(OWNER_RESIDUAL, part) : 0;
      }
    }
    return bytes;
  }

  private static long entryBytes(String prefix, Layout.Part part) {
    return CheckpointWriter.entryBytes(prefix + part.name(), part.length() * Float.BYTES);
  }

  /** An owner sends the sums of the other parts exactly. */
  private static boolean hasOwnerResidual(Layout.Part part) {
    return part.kind() == Layout.Kind.COMPRESSED;
  }

  @Override
  public Runnable prepareAbsorb(CheckpointEntryReader in, float scale) {
    SavedResiduals saved = new SavedResiduals(in, scale);
    ranges.forEach(saved::validate);
    saved.requireAllValidated();
    return () -> {
      // Allocate all residuals before changing any, in case memory runs out.
      ranges.stream().filter(saved::hasOwn).forEach(RangeResiduals::own);
      ranges.forEach(saved::addTo);
    };
  }

  @Override
  public Runnable reset() {
    List<Runnable> undos = ranges.stream().map(RangeResiduals::reset).toList();
    return () -> undos.forEach(Runnable::run);
  }

  /** Throws unless the largest magnitude in a checkpoint's entry is finite. */
  public static void requireFinite(CheckpointEntryReader in, String entry, float magnitude) {
    if (!Float.isFinite(magnitude)) {
      throw in.error(
          "the entry \"%s\" holds NaN or infinity; use another checkpoint, or start without it",
          entry);
    }
  }

  /** Visits the residual and the velocity of each part, with their entry names. */
  private static void forEachOwnEntry(RangeResiduals range, BiConsumer<String, Tensor> action) {
    Tensor residual = range.own().residual();
    Tensor velocity = range.own().velocity();
    range.parts.forEach(
        (part, at) -> {
          // Skip empty parts: with another value of the option scope they may belong to no range.
          if (part.length() > 0) {
            action.accept(RESIDUAL + part.name(), residual.slice(at, part.length()));
            if (velocity != null) {
              action.accept(VELOCITY + part.name(), velocity.slice(at, part.length()));
            }
          }
        });
  }

  /** The residuals in one checkpoint, which are first validated and then added with a scale. */
  private final class SavedResiduals {
    private final CheckpointEntryReader in;
    private final float scale;
    private final Tensor scratch;
    private final Set<String> validated = new HashSet<>(ignored);

    SavedResiduals(CheckpointEntryReader in, float scale) {
      this.in = in;
      this.scale = scale;
      long longest = ranges.stream().mapToLong(range -> range.parts.length()).max().orElse(0);
      scratch = SegmentedTensor.zeros(Math.min(PIECE_LENGTH, longest));
    }

    boolean hasOwn(RangeResiduals range) {
      return range.parts.parts().stream().anyMatch(part -> in.has(RESIDUAL + part.name()));
    }

    /** Throws if an entry has the wrong size or is not finite, or if adding it could overflow. */
    void validate(RangeResiduals range) {
      float residual = 0;
      float velocity = 0;
      float owned = 0;
      for (Layout.Part part : range.parts.parts()) {
        if (in.has(RESIDUAL + part.name())) {
          residual = Math.max(residual, scaledMagnitude(RESIDUAL, part));
          if (range.hasMomentum) {
            velocity = Math.max(velocity, scaledMagnitude(VELOCITY, part));
          }
        }
        if (hasOwnerResidual(part) && in.has(OWNER_RESIDUAL + part.name())) {
          owned = Math.max(owned, scaledMagnitude(OWNER_RESIDUAL, part));
        }
      }
      boolean ownFits =
          range.hasOwn()
              ? range.own().hasRoomFor(residual, velocity)
              : Float.isFinite(Math.max(residual, velocity));
      boolean ownedFits = owned == 0 || Float.isFinite(range.owner().maxMagnitude() + owned);
      if (!ownFits || !ownedFits) {
        throw in.error(
            "adding its state could overflow the residual, so the compressor left it out; lower the"
                + " learning rate or the loss scale");
      }
    }

    /** Validates an entry, and returns the largest magnitude that it would add. */
    private float scaledMagnitude(String prefix, Layout.Part part) {
      String name = prefix + part.name();
      in.requireTensor(name, part.length(), DataType.FLOAT32);
      float[] peak = {0};
      forEachPiece(
          name,
          part.length(),
          (piece, at) -> peak[0] = Math.max(peak[0], kernels.maxMagnitude(piece)));
      requireFinite(in, name, peak[0]);
      validated.add(name);
      return Math.abs(scale) * peak[0];
    }

    /** Throws if an entry belongs to no range, since loading would silently drop it. */
    void requireAllValidated() {
      for (String name : in.names()) {
        if (Stream.of(RESIDUAL, VELOCITY, OWNER_RESIDUAL).anyMatch(name::startsWith)
            && !validated.contains(name)) {
          throw in.error(
              "this compressor has no state that matches the entry \"%.200s\"; use another"
                  + " checkpoint, or start without it",
              name);
        }
      }
    }

    void addTo(RangeResiduals range) {
      if (hasOwn(range)) {
        forEachOwnEntry(range, this::addEntry);
        range.own().measureBounds();
      }
      range.parts.forEach(
          (part, start) ->
              forEachPiece(
                  OWNER_RESIDUAL + part.name(),
                  part.length(),
                  (piece, at) -> range.owner().add(piece, start + at, scale)));
    }

    private void addEntry(String name, Tensor to) {
      forEachPiece(
          name,
          to.length(),
          (piece, at) -> {
            Tensor target = to.slice(at, piece.length());
            kernels.sum(List.of(target, piece), SumCoefficients.firstPlus(scale), target);
          });
    }

    /** Reads an entry piece by piece. A missing entry has no pieces. */
    private void forEachPiece(String name, long length, ObjLongConsumer<Tensor> action) {
      for (long at = 0; at < length && in.has(name); at += scratch.length()) {
        Tensor piece = scratch.slice(0, Math.min(scratch.length(), length - at));
        in.read(name, at, piece);
        action.accept(piece, at);
      }
    }
  }
}
