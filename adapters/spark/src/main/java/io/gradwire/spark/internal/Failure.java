package io.gradwire.spark.internal;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.util.stream.Stream;
import org.apache.spark.SparkEnv;
import org.apache.spark.serializer.SerializerInstance;
import org.jspecify.annotations.Nullable;
import scala.reflect.ClassTag;

/**
 * Why an attempt has no result. A task sends it as bytes, made as Spark makes those of its own
 * tasks' exceptions, so that it needs no registration with Kryo.
 */
record Failure(Kind kind, String description, @Nullable Throwable thrown) implements Serializable {
  /** Each can be the cause, on other ranks, of those before it. */
  enum Kind {
    /** The only one that another attempt may mend. */
    LOSS,
    MISMATCH,
    /** An exception of the program's own. */
    OWN
  }

  /** Causes can form a ring. */
  private static final int MAX_CAUSES = 32;

  private static final ClassTag<Failure> TAG = ClassTag.apply(Failure.class);

  static Failure loss(String description, @Nullable Throwable thrown) {
    return new Failure(Kind.LOSS, description, thrown);
  }

  /** Frameworks and futures wrap what they catch, so the causes count too. */
  static Failure of(String who, Throwable thrown) {
    Kind kind =
        Stream.iterate(thrown, cause -> cause != null, Throwable::getCause)
            .limit(MAX_CAUSES)
            .map(Failure::kindOf)
            .filter(found -> found != Kind.OWN)
            .findFirst()
            .orElse(Kind.OWN);
    return new Failure(kind, who + " threw " + thrown, thrown);
  }

  private static Kind kindOf(Throwable thrown) {
    if (thrown instanceof GroupLostException) {
      return Kind.LOSS;
    }
    return thrown instanceof MismatchException ? Kind.MISMATCH : Kind.OWN;
  }

  Failure adding(String more) {
    return new Failure(kind, description + more, thrown);
  }

  /** What the driver throws. */
  RuntimeException exception(String heading) {
    String message = heading + description;
    RuntimeException exception =
        switch (kind) {
          case LOSS -> new GroupLostException(message);
          case MISMATCH -> new MismatchException(message);
          case OWN -> new IllegalStateException(message);
        };
    exception.initCause(thrown);
    return exception;
  }

  byte[] encode() {
    ByteBuffer buffer;
    try {
      buffer = serializer().serialize(this, TAG);
    } catch (Exception notSerializable) {
      Throwable standIn = new RuntimeException(String.valueOf(thrown));
      standIn.setStackTrace((thrown == null ? notSerializable : thrown).getStackTrace());
      buffer = serializer().serialize(new Failure(kind, description, standIn), TAG);
    }
    byte[] bytes = new byte[buffer.remaining()];
    buffer.get(bytes);
    return bytes;
  }

  static Failure decode(byte[] bytes) {
    return serializer().deserialize(ByteBuffer.wrap(bytes), TAG);
  }

  private static SerializerInstance serializer() {
    return SparkEnv.get().closureSerializer().newInstance();
  }

  @Override
  public String toString() {
    return description;
  }
}
