package io.gradwire.training.internal;

import io.gradwire.MismatchException;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Rounds;
import io.gradwire.internal.wire.MalformedException;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.stream.Stream;

/** Tracks a model's hyperparameters as a part of its state. A joiner adopts all of a member's values. A checkpoint holds only the values that have changed since attaching, so that a program restarted with a new learning rate trains at that rate. */
final class Hyperparameters {

  private static final String CHANGED = "model/hyperparameters";
  private static final String INITIAL = "snapshot/hyperparameters";
  private static final String DESCRIPTION = "snapshot/optimizer";
  private static final String REMEDY = "configure every rank alike";

  private final Learner learner;
  private SortedMap<String, String> initial;
  private SortedMap<String, String> lastChanges = new TreeMap<>();
  private byte[] lastEncoded = encode(lastChanges);

  /** The adapter's raw values when {@link #lastChanges} was computed. */
  private Optional<List<Object>> lastValues = Optional.empty();

  Hyperparameters(Learner learner) {
    this.learner = learner;
    initial = current();
  }

  private SortedMap<String, String> current() {
    SortedMap<String, String> values = new TreeMap<>();
    learner.hyperparameters().forEach((name, each) -> values.put(name, each.value()));
    return values;
  }

  private static byte[] encode(SortedMap<String, String> values) {
    return TextList.encode(
        values.entrySet().stream()
            .flatMap(each -> Stream.of(each.getKey(), each.getValue()))
            .toList());
  }

  private static Optional<SortedMap<String, String>> decode(byte[] bytes) {
    return TextList.decode(bytes)
        .filter(texts -> texts.size() % 2 == 0)
        .map(
            texts -> {
              SortedMap<String, String> values = new TreeMap<>();
              for (int i = 0; i < texts.size(); i += 2) {
                values.put(texts.get(i), texts.get(i + 1));
              }
              return values;
            });
  }

  private static <T> T fromMember(Optional<T> decoded) {
    return decoded.orElseThrow(
        () -> Rounds.blame("a member", new MalformedException("sent malformed hyperparameters")));
  }

  /** Encodes all values, for {@link #adopt}. */
  byte[] all() {
    return encode(current());
  }

  /** Encodes the values that have changed since attaching, for {@link #adopt}. Do not write to the array. */
  byte[] changes() {
    Optional<List<Object>> values = learner.hyperparameterValues();
    if (values.isPresent() && values.equals(lastValues)) {
      return lastEncoded;
    }
    lastValues = values;
    SortedMap<String, String> changes = current();
    changes.entrySet().removeIf(each -> each.getValue().equals(initial.get(each.getKey())));
    if (!changes.equals(lastChanges)) {
      lastChanges = changes;
      lastEncoded = encode(changes);
    }
    return lastEncoded;
  }

  /** Sets a member's values where possible, and resets the other hyperparameters to their initial values. */
  void adopt(byte[] values) {
    apply(initialWith(fromMember(decode(values))));
  }

  /** Sets the named hyperparameters, and returns an action that undoes the change. */
  private Runnable apply(Map<String, String> values) {
    Deque<Runnable> undo = new ArrayDeque<>();
    set(values, undo);
    if (undo.isEmpty()) {
      return () -> {};
    }
    learner.hyperparametersChanged();
    return () -> {
      undo.forEach(Runnable::run);
      learner.hyperparametersChanged();
    };
  }

  private Map<String, String> initialWith(Map<String, String> changes) {
    Map<String, String> values = new TreeMap<>(initial);
    values.putAll(changes);
    return values;
  }

  /** Sets the values, and returns the names that were not rejected. */
  private Set<String> set(Map<String, String> values, Deque<Runnable> undo) {
    Set<String> taken = setOnce(values, undo);
    // The first pass may have replaced a schedule, which has hyperparameters of its own.
    return undo.isEmpty() ? taken : setOnce(values, undo);
  }

  private Set<String> setOnce(Map<String, String> values, Deque<Runnable> undo) {
    Set<String> taken = new HashSet<>();
    learner
        .hyperparameters()
        .forEach(
            (name, each) -> {
              String wanted = values.get(name);
              try {
                if (wanted != null && !wanted.equals(each.value())) {
                  undo.push(each.set(wanted));
                }
                taken.add(name);
              } catch (IllegalArgumentException e) {
                // The caller reports the rejected name, or compares the optimizers' descriptions
                // afterwards.
              }
            });
    return taken;
  }

  /** Adds the optimizer's current description to the signature that the ranks must agree on. */
  Call describe(Call call) {
    return with(learner.describeOptimizer(), call);
  }

  private static Call with(List<String> facts, Call call) {
    Call described = call;
    for (String fact : facts) {
      described = described.with(fact, REMEDY);
    }
    return described;
  }

  void save(Contents out) {
    out.put(CHANGED, changes());
  }

  private static SortedMap<String, String> savedIn(Checkpoint in) {
    return decode(in.bytes(CHANGED))
        .orElseThrow(
            () -> in.refusal("its hyperparameters are malformed; restore another checkpoint"));
  }

  /** Throws a {@link CheckpointException} unless {@link #load} would work. */
  void requireFit(Checkpoint in) {
    if (!in.has(CHANGED)) {
      return;
    }
    SortedMap<String, String> missed = savedIn(in);
    Deque<Runnable> undo = new ArrayDeque<>();
    try {
      Set<String> taken = set(missed, undo);
      missed.keySet().removeAll(taken);
    } finally {
      undo.forEach(Runnable::run);
    }
    if (!missed.isEmpty()) {
      throw in.refusal(
          String.format(
              Locale.ROOT,
              "%.200s was changed to %.200s while it trained, which cannot be done to this model"
                  + " from outside; make that change before you resume",
              missed.firstKey(),
              missed.get(missed.firstKey())));
    }
  }

  /** Sets the hyperparameters that the checkpoint names. The others stay as the program has set them. */
  void load(Checkpoint in) {
    if (in.has(CHANGED)) {
      apply(savedIn(in));
    }
  }

  /** Runs {@code work} with the values that the checkpoint was saved with, since the layout of the optimizer's state may depend on them. */
  void runAsSaved(Checkpoint in, Runnable work) {
    Runnable undo = apply(initialWith(in.has(CHANGED) ? savedIn(in) : Map.of()));
    try {
      work.run();
    } finally {
      undo.run();
    }
  }

  /** Adds what a joiner needs besides {@link #save}. */
  void saveForJoiner(Contents out) {
    out.put(INITIAL, encode(initial))
        .put(DESCRIPTION, TextList.encode(learner.describeOptimizer()));
  }

  /**
   * Adopts all values from a member's snapshot.
   * @throws MismatchException if this model's optimizer then still differs from the member's
   */
  void loadAsJoiner(Checkpoint snapshot) {
    initial = fromMember(decode(snapshot.bytes(INITIAL)));
    lastValues = Optional.empty();
    adopt(snapshot.bytes(CHANGED));
    Call ours = describe(Call.of("attach"));
    Call theirs = with(fromMember(TextList.decode(snapshot.bytes(DESCRIPTION))), Call.of("attach"));
    if (ours.signature() != theirs.signature()) {
      throw new MismatchException(
          "cannot join: " + ours.difference("this worker", "a member", theirs.explanation()));
    }
  }
}
