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

/** The reason why an attempt has no result. A task sends it as bytes, serialized as Spark serializes task exceptions, so that it needs no registration with Kryo. */
record Failure(Kind kind, String description, @Nullable Throwable thrown) implements Serializable {
  /** The kinds of failure, from symptom to root cause: each can cause the earlier ones on other ranks. */
  enum Kind {
    /** An executor or the group was lost. This is the only kind that is retried. */
    LOSS,
    MISMATCH,
    /** The user's program threw an exception. */
    OWN
  }

  /** Bounds the walk along an exception's causes, which can form a cycle. */
  private static final int MAX_CAUSES = 32;

  private static final ClassTag<Failure> TAG = ClassTag.apply(Failure.class);

  static Failure loss(String description, @Nullable Throwable thrown) {
    return new Failure(Kind.LOSS, description, thrown);
  }

  /** Classifies an exception. Its causes count too, because frameworks and futures wrap what they catch. */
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

  /** Returns the exception for the driver to throw. */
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
