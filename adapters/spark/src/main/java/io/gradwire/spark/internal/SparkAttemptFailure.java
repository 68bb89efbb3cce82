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
 * The reason why an attempt has no result. A task sends it as bytes, serialized as Spark serializes
 * task exceptions, so that it needs no registration with Kryo.
 */
record SparkAttemptFailure(Kind kind, String description, @Nullable Throwable thrown)
    implements Serializable {
  /**
   * The kinds of failure, from symptom to root cause: each can cause the earlier ones on other
   * ranks.
   */
  enum Kind {
    /** An executor or the group was lost. This is the only kind that is retried. */
    LOSS,
    MISMATCH,
    /** The user's program threw an exception. */
    USER_ERROR
  }

  /** Bounds the walk along an exception's causes, which can form a cycle. */
  private static final int MAX_CAUSES = 32;

  private static final ClassTag<SparkAttemptFailure> TAG =
      ClassTag.apply(SparkAttemptFailure.class);

  static SparkAttemptFailure loss(String description, @Nullable Throwable thrown) {
    return new SparkAttemptFailure(Kind.LOSS, description, thrown);
  }

  /**
   * Classifies an exception. Its causes count too, because frameworks and futures wrap what they
   * catch.
   */
  static SparkAttemptFailure of(String rankDescription, Throwable thrown) {
    Kind kind =
        Stream.iterate(thrown, cause -> cause != null, Throwable::getCause)
            .limit(MAX_CAUSES)
            .map(SparkAttemptFailure::kindOf)
            .filter(found -> found != Kind.USER_ERROR)
            .findFirst()
            .orElse(Kind.USER_ERROR);
    return new SparkAttemptFailure(kind, rankDescription + " threw " + thrown, thrown);
  }

  private static Kind kindOf(Throwable thrown) {
    if (thrown instanceof GroupLostException) {
      return Kind.LOSS;
    }
    return thrown instanceof MismatchException ? Kind.MISMATCH : Kind.USER_ERROR;
  }

  SparkAttemptFailure withSuffix(String suffix) {
    return new SparkAttemptFailure(kind, description + suffix, thrown);
  }

  /** Returns the exception for the driver to throw. */
  RuntimeException toException(String prefix) {
    String message = prefix + description;
    RuntimeException exception =
        switch (kind) {
          case LOSS -> new GroupLostException(message);
          case MISMATCH -> new MismatchException(message);
          case USER_ERROR -> new IllegalStateException(message);
        };
    exception.initCause(thrown);
    return exception;
  }

  byte[] encode() {
    ByteBuffer buffer;
    try {
      buffer = serializer().serialize(this, TAG);
    } catch (Exception notSerializable) {
      Throwable substitute = new RuntimeException(String.valueOf(thrown));
      substitute.setStackTrace((thrown == null ? notSerializable : thrown).getStackTrace());
      buffer = serializer().serialize(new SparkAttemptFailure(kind, description, substitute), TAG);
    }
    byte[] bytes = new byte[buffer.remaining()];
    buffer.get(bytes);
    return bytes;
  }

  static SparkAttemptFailure decode(byte[] bytes) {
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
