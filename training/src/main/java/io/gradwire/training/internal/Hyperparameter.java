package io.gradwire.training.internal;

import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;

/** A setting that a program can change while it trains, such as a learning rate. */
public interface Hyperparameter {

  /** Its value, as text that is the same in every process. */
  String value();

  /**
   * Gives it another's {@link #value}, and returns what undoes that.
   *
   * @throws IllegalArgumentException if it cannot take that value; nothing has changed
   */
  Runnable set(String value);

  /** One that lives in a property. The parser throws as {@link #set} does. */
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
