package io.gradwire.dl4j.internal;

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
final class PinnedListenerCollection extends AbstractCollection<TrainingListener> {
  private final Dl4jModelFacade facade;
  private final Collection<TrainingListener> others;
  private @Nullable TrainingListener pinned;

  private PinnedListenerCollection(Dl4jModelFacade facade, TrainingListener pinned) {
    this.facade = facade;
    this.pinned = pinned;
    others = new ArrayList<>(facade.listeners());
  }

  /**
   * Whether a replica is attached to this model instance. A clone of a graph shares the original's
   * listeners, but is not attached.
   */
  static boolean isInstalledOn(Dl4jModelFacade facade) {
    return facade.listeners() instanceof PinnedListenerCollection listeners
        && listeners.pinned != null
        && listeners.facade.model() == facade.model();
  }

  static PinnedListenerCollection install(Dl4jModelFacade facade, TrainingListener pinned) {
    PinnedListenerCollection listeners = new PinnedListenerCollection(facade, pinned);
    facade.replaceListeners(listeners);
    return listeners;
  }

  void uninstall() {
    pinned = null;
    facade.replaceListeners(others);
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
      facade.shareWithOptimizer(this);
    }
  }
}
