package io.gradwire.training.internal.checkpoint;

import io.gradwire.Communicator;
import io.gradwire.internal.group.WorkerContext;
import java.lang.ref.WeakReference;
import java.security.SecureRandom;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Optional;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * Remembers the training runs of the models that were closed on one communicator. A model that is
 * attached again continues its run, so its checkpoints replace the earlier ones instead of
 * conflicting with them.
 */
public final class ClosedRunRegistry {
  private static final int MAX_RUNS = 64;

  /**
   * Identifies a model across a close. Two ids mean the same model if the kinds are equal, and
   * either the holders are the same object or the progress is equal.
   *
   * @param kind what must match, such as the name and layout
   * @param modelObject the object that has the weights, if it outlasts closing
   * @param progress the model's step, or its weights' checksum if every opening counts steps from
   *     0. The value 0 matches nothing.
   */
  public record ModelId(List<Object> kind, @Nullable Object modelObject, long progress) {}

  private record ClosedRun(
      List<Object> kind,
      WeakReference<Object> modelObject,
      long progress,
      RunLineage lineage,
      long step) {}

  /** The newest comes first. */
  private final Deque<ClosedRun> runs = new ArrayDeque<>();

  private ClosedRunRegistry() {}

  public static ClosedRunRegistry of(Communicator world) {
    return of(WorkerContext.of(world));
  }

  public static ClosedRunRegistry of(WorkerContext workerContext) {
    return workerContext.attachment(ClosedRunRegistry.class, ClosedRunRegistry::new);
  }

  /**
   * Returns the lineage for the next attempt of the model's run, or a new run if the model is
   * unknown. Each recorded close is continued at most once.
   */
  @SuppressWarnings("ReferenceEquality") // Two different networks may be equal by equals().
  public synchronized RunLineage lineageFor(ModelId model) {
    Optional<ClosedRun> found =
        newest(
                model,
                run -> model.modelObject != null && run.modelObject.get() == model.modelObject)
            .or(() -> newest(model, run -> model.progress != 0 && run.progress == model.progress));
    if (found.isEmpty()) {
      return RunLineage.newRun();
    }
    ClosedRun run = found.get();
    runs.remove(run);
    CheckpointId last = new CheckpointId(run.lineage.attempt(), run.step, 1);
    return run.lineage.next(List.of(last), new SecureRandom().nextInt());
  }

  private Optional<ClosedRun> newest(ModelId model, Predicate<ClosedRun> test) {
    return runs.stream().filter(run -> run.kind.equals(model.kind)).filter(test).findFirst();
  }

  public synchronized void recordClose(ModelId model, RunLineage lineage, long step) {
    runs.addFirst(
        new ClosedRun(
            model.kind, new WeakReference<>(model.modelObject), model.progress, lineage, step));
    if (runs.size() > MAX_RUNS) {
      runs.removeLast();
    }
  }
}
