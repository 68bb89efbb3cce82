package io.gradwire.spark.internal;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.stream.Stream;
import org.apache.spark.FutureAction;
import org.apache.spark.SparkContext;
import org.apache.spark.rdd.RDD;
import scala.Function0;
import scala.Function1;
import scala.Function2;
import scala.collection.Iterator;
import scala.collection.immutable.List;
import scala.collection.immutable.List$;
import scala.runtime.BoxedUnit;

/**
 * Calls {@code SparkContext.submitJob} by reflection. Its list of partitions has different types in
 * Scala 2.12 and 2.13, and finding the method by name lets one jar serve both.
 */
final class SparkJobSubmitter {
  private static final Method SUBMIT_JOB =
      Stream.of(SparkContext.class.getMethods())
          .filter(method -> method.getName().equals("submitJob") && method.getParameterCount() == 5)
          .findFirst()
          .orElseThrow();

  private SparkJobSubmitter() {}

  /**
   * Runs the task on every partition, and passes each partition's index and result to {@code
   * onResult} as it finishes.
   */
  @SuppressWarnings("unchecked")
  static <T, U> FutureAction<BoxedUnit> submit(
      RDD<T> stage, Function1<Iterator<T>, U> task, Function2<Object, U, BoxedUnit> onResult) {
    List<Object> partitions = List$.MODULE$.empty();
    for (int partition = stage.getNumPartitions() - 1; partition >= 0; partition--) {
      partitions = partitions.$colon$colon(partition);
    }
    Function0<BoxedUnit> nothing = () -> BoxedUnit.UNIT;
    try {
      return (FutureAction<BoxedUnit>)
          SUBMIT_JOB.invoke(stage.context(), stage, task, partitions, onResult, nothing);
    } catch (InvocationTargetException e) {
      // Rethrows Spark's exception, which may be checked, as a direct call would.
      return new scala.util.Failure<FutureAction<BoxedUnit>>(e.getCause()).get();
    } catch (IllegalAccessException e) {
      throw new IllegalStateException("this Spark is not supported; use 3.5 or 4", e);
    }
  }
}
