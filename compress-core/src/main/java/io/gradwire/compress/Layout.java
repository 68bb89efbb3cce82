package io.gradwire.compress;

import static java.util.Objects.requireNonNull;

import java.util.Arrays;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** The named parts of a flat tensor, in order, with their shapes. Immutable. */
public final class Layout {
  /** How a part is reduced. Later versions may add constants. */
  public enum Kind {
    /** A gradient that goes through the codec. */
    COMPRESSED,
    /** A gradient that is sent uncompressed. Weights and momentum still apply. */
    DENSE,
    /** Not a gradient, such as a batch norm's running mean: a plain mean with no momentum. */
    STATISTIC,
    /** Never read or sent. Its result is zero. */
    FROZEN
  }

  /** One part of a layout. Immutable. */
  public static final class Part {
    private final String name;
    private final List<Long> shape;
    private final Kind kind;
    private final long offset;
    private final long length;
    private final boolean columnMajor;

    private Part(
        String name, List<Long> shape, Kind kind, long offset, long length, boolean columnMajor) {
      this.name = name;
      this.shape = shape;
      this.kind = kind;
      this.offset = offset;
      this.length = length;
      this.columnMajor = columnMajor;
    }

    public String name() {
      return name;
    }

    /** The part's dimensions, empty for a scalar. */
    public List<Long> shape() {
      return shape;
    }

    public Kind kind() {
      return kind;
    }

    /** The index of the part's first element in the flat tensor. */
    public long offset() {
      return offset;
    }

    /** The number of elements in the part. */
    public long length() {
      return length;
    }

    /** Whether the first dimension varies fastest in memory, and not the last. */
    public boolean columnMajor() {
      return columnMajor;
    }

    @Override
    public boolean equals(@Nullable Object other) {
      return other instanceof Part part
          && name.equals(part.name)
          && shape.equals(part.shape)
          && kind == part.kind
          && offset == part.offset
          && columnMajor == part.columnMajor;
    }

    @Override
    public int hashCode() {
      return 31 * name.hashCode() + Long.hashCode(offset);
    }

    @Override
    public String toString() {
      return "\""
          + name
          + "\" "
          + shape
          + " "
          + kind.name().toLowerCase(Locale.ROOT)
          + (columnMajor ? " column-major" : "");
    }
  }

  private final List<Part> parts;
  private final long length;

  private Layout(Collection<Part> parts, long length) {
    this.parts = List.copyOf(parts);
    this.length = length;
  }

  /** A layout of one compressed part. */
  public static Layout flat(long length) {
    return builder().add("flat", length).build();
  }

  public static Builder builder() {
    return new Builder();
  }

  public List<Part> parts() {
    return parts;
  }

  /** The number of elements in all parts. */
  public long length() {
    return length;
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Layout layout && parts.equals(layout.parts);
  }

  @Override
  public int hashCode() {
    return parts.hashCode();
  }

  @Override
  public String toString() {
    return parts.toString();
  }

  /** Lists parts in the order in which the tensor holds them. One thread at a time may use it. */
  public static final class Builder {
    private final Map<String, Part> parts = new LinkedHashMap<>();
    private long length;

    private Builder() {}

    /** Adds a compressed part. */
    public Builder add(String name, long... shape) {
      return add(name, Kind.COMPRESSED, shape);
    }

    /**
     * Adds a part, whose last dimension varies fastest in memory. An empty shape is a scalar.
     *
     * @throws IllegalArgumentException if the name is taken or a dimension is negative
     */
    public Builder add(String name, Kind kind, long... shape) {
      return add(name, kind, false, shape);
    }

    /**
     * Adds a part whose first dimension varies fastest, as in Fortran. The order matters to
     * low-rank codecs.
     */
    public Builder addColumnMajor(String name, Kind kind, long... shape) {
      return add(name, kind, true, shape);
    }

    private Builder add(String name, Kind kind, boolean columnMajor, long[] shape) {
      requireNonNull(name, "name");
      requireNonNull(kind, "kind");
      if (parts.containsKey(name)) {
        throw new IllegalArgumentException(
            "the layout already has a part \"" + name + "\"; give each part its own name");
      }
      List<Long> dimensions = Arrays.stream(shape).boxed().toList();
      String subject = "part \"" + name + "\" has the shape " + dimensions;
      if (dimensions.stream().anyMatch(dimension -> dimension < 0)) {
        throw new IllegalArgumentException(subject + "; no dimension may be negative");
      }
      try {
        long elements = Arrays.stream(shape).reduce(1, Math::multiplyExact);
        Part part = new Part(name, dimensions, kind, length, elements, columnMajor);
        length = Math.addExact(length, elements);
        parts.put(name, part);
      } catch (ArithmeticException e) {
        throw new IllegalArgumentException(
            subject + ", which takes the layout past 2^63 elements", e);
      }
      return this;
    }

    public Layout build() {
      return new Layout(parts.values(), length);
    }
  }
}
