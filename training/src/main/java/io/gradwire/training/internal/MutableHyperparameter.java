package io.gradwire.training.internal;

import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;

/** A setting that a program can change while it trains, such as a learning rate. */
public interface MutableHyperparameter {

  /** Its value, as text that is the same in every process. */
  String value();

  /**
   * Sets a value in the format of {@link #value}, and returns an action that undoes the change.
   *
   * @throws IllegalArgumentException if it cannot take that value; nothing has changed
   */
  Runnable set(String value);

  /** A hyperparameter backed by a getter and a setter. The parser throws as {@link #set} does. */
  static <T> MutableHyperparameter of(
      Supplier<T> getter,
      Consumer<T> setter,
      Function<T, String> printer,
      Function<String, T> parser) {
    return new MutableHyperparameter() {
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
