package io.gradwire.training.adapter;

import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;

/** A setting that a program can change while it trains, such as a learning rate. */
public interface Hyperparameter {
  /** The current value, as text that is the same in every process. */
  String value();

  /**
   * Sets a value in the format of {@link #value}, and returns an action that undoes the change. The
   * text comes from a peer or a checkpoint, so do not trust it.
   *
   * @throws IllegalArgumentException if it cannot take that value; nothing has changed
   */
  Runnable set(String value);

  /** A hyperparameter that is a number. */
  static Hyperparameter ofDouble(Supplier<Double> getter, Consumer<Double> setter) {
    return of(getter, setter, Object::toString, Double::valueOf);
  }

  /** A hyperparameter of any type. The parser throws as {@link #set} does. */
  static <T> Hyperparameter of(
      Supplier<T> getter,
      Consumer<T> setter,
      Function<T, String> printer,
      Function<String, T> parser) {
    return new Hyperparameter() {
      @Override
      public String value() {
        return printer.apply(getter.get());
      }

      @Override
      public Runnable set(String value) {
        T before = getter.get();
        setter.accept(parser.apply(value));
        return () -> setter.accept(before);
      }
    };
  }
}
