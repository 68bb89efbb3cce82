package io.gradwire.dl4j.internal;

import java.lang.reflect.Field;
import java.util.AbstractCollection;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Iterator;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.deeplearning4j.optimize.api.TrainingListener;
import org.jspecify.annotations.Nullable;

/**
 * A model's listener collection in which gradwire's listener comes first and cannot be removed.
 *
 * <p>{@code setListeners} drops every listener, and {@code setLearningRate} and {@code clear} drop
 * a custom updater. Either hook could restore the other, but after both calls a worker would
 * silently train alone. DL4J has no hook that survives both, so this collection is put into the
 * model's private field.
 */
final class PinnedListeners extends AbstractCollection<TrainingListener> {
  private final Dl4jModelFacade facade;
  private final Collection<TrainingListener> others;
  private @Nullable TrainingListener pinned;

  private PinnedListeners(Dl4jModelFacade facade, TrainingListener pinned) {
    this.facade = facade;
    this.pinned = pinned;
    others = new ArrayList<>(readListeners(facade));
  }

  /**
   * Whether a replica is attached to this model instance. A clone of a graph shares the original's
   * listeners, but is not attached.
   */
  static boolean isInstalledOn(Dl4jModelFacade facade) {
    return readListeners(facade) instanceof PinnedListeners listeners
        && listeners.pinned != null
        && listeners.facade.model() == facade.model();
  }

  static PinnedListeners install(Dl4jModelFacade facade, TrainingListener pinned) {
    PinnedListeners listeners = new PinnedListeners(facade, pinned);
    listeners.writeListeners(listeners);
    return listeners;
  }

  void uninstall() {
    pinned = null;
    writeListeners(others);
  }

  @SuppressWarnings("unchecked")
  private static Collection<TrainingListener> readListeners(Dl4jModelFacade facade) {
    try {
      return (Collection<TrainingListener>) listenersField(facade).get(facade.model());
    } catch (ReflectiveOperationException e) {
      throw unsupported(e);
    }
  }

  private void writeListeners(Collection<TrainingListener> listeners) {
    try {
      listenersField(facade).set(facade.model(), listeners);
    } catch (ReflectiveOperationException e) {
      throw unsupported(e);
    }
    shareWithOptimizer(listeners);
  }

  private static Field listenersField(Dl4jModelFacade facade) throws NoSuchFieldException {
    Field field = facade.modelClass().getDeclaredField("trainingListeners");
    field.setAccessible(true);
    return field;
  }

  private static IllegalStateException unsupported(ReflectiveOperationException cause) {
    return new IllegalStateException(
        "this version of DL4J is not supported; use 1.0.0-M2.1", cause);
  }

  /**
   * DL4J's optimizer keeps its own listener collection. A model that has no optimizer yet copies
   * this collection when it creates one.
   */
  private void shareWithOptimizer(Collection<TrainingListener> listeners) {
    if (facade.updater(false) != null) {
      facade.model().getOptimizer().setListeners(listeners);
    }
  }

  @Override
  public Iterator<TrainingListener> iterator() {
    return Stream.concat(Stream.ofNullable(pinned), others.stream()).toList().iterator();
  }

  @Override
  public int size() {
    return others.size() + (pinned == null ? 0 : 1);
  }

  @Override
  public boolean add(TrainingListener listener) {
    return listener != pinned && others.add(listener);
  }

  @Override
  public boolean remove(Object listener) {
    return others.remove(listener);
  }

  @Override
  public boolean removeIf(Predicate<? super TrainingListener> filter) {
    return others.removeIf(filter);
  }

  @Override
  public boolean removeAll(Collection<?> listeners) {
    return others.removeAll(listeners);
  }

  @Override
  public boolean retainAll(Collection<?> listeners) {
    return others.retainAll(listeners);
  }

  /**
   * Removes the other listeners. {@code setListeners} calls this just after it has given the
   * optimizer a collection without the pinned listener, so this also repairs the optimizer's.
   */
  @Override
  public void clear() {
    others.clear();
    if (pinned != null) {
      shareWithOptimizer(this);
    }
  }
}
