package io.gradwire.training.internal.modelstate;

import io.gradwire.MismatchException;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundRunner;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.training.adapter.ModelAdapter;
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

/**
 * Tracks a model's hyperparameters as a part of its state. A joiner adopts all of a member's
 * values. A checkpoint holds only the values that have changed since attaching, so that a program
 * restarted with a new learning rate trains at that rate.
 */
public final class HyperparameterTracker {

  private static final String CHANGED = "model/hyperparameters";
  private static final String INITIAL = "snapshot/hyperparameters";
  private static final String DESCRIPTION = "snapshot/optimizer";

  private final ModelAdapter adapter;
  private SortedMap<String, String> initial;
  private SortedMap<String, String> lastChanges = new TreeMap<>();
  private byte[] lastEncoded = encode(lastChanges);

  /** The adapter's version of the values when {@link #lastChanges} was computed. */
  private Optional<Object> lastVersion = Optional.empty();

  HyperparameterTracker(ModelAdapter adapter) {
    this.adapter = adapter;
    initial = current();
  }

  private SortedMap<String, String> current() {
    SortedMap<String, String> values = new TreeMap<>();
    adapter.hyperparameters().forEach((name, each) -> values.put(name, each.value()));
    return values;
  }

  private static byte[] encode(SortedMap<String, String> values) {
    return StringListCodec.encode(
        values.entrySet().stream()
            .flatMap(each -> Stream.of(each.getKey(), each.getValue()))
            .toList());
  }

  private static Optional<SortedMap<String, String>> decode(byte[] bytes) {
    return StringListCodec.decode(bytes)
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

  private static <T> T requireWellFormed(Optional<T> decoded) {
    return decoded.orElseThrow(
        () ->
            RoundRunner.protocolError(
                "a member", new MalformedMessageException("sent malformed hyperparameters")));
  }

  /** Encodes all values, for {@link #adopt}. */
  byte[] encodeAll() {
    return encode(current());
  }

  /**
   * Encodes the values that have changed since attaching, for {@link #adopt}. Do not write to the
   * array.
   */
  public byte[] encodeChanges() {
    Optional<Object> version = adapter.hyperparameterVersion();
    if (version.isPresent() && version.equals(lastVersion)) {
      return lastEncoded;
    }
    lastVersion = version;
    SortedMap<String, String> changes = current();
    changes.entrySet().removeIf(each -> each.getValue().equals(initial.get(each.getKey())));
    if (!changes.equals(lastChanges)) {
      lastChanges = changes;
      lastEncoded = encode(changes);
    }
    return lastEncoded;
  }

  /**
   * Sets a member's values where possible, and resets the other hyperparameters to their initial
   * values.
   */
  public void adopt(byte[] values) {
    apply(initialWith(requireWellFormed(decode(values))));
  }

  /** Sets the named hyperparameters, and returns an action that undoes the change. */
  private Runnable apply(Map<String, String> values) {
    Deque<Runnable> undo = new ArrayDeque<>();
    set(values, undo);
    if (undo.isEmpty()) {
      return () -> {};
    }
    adapter.onHyperparametersChanged();
    return () -> {
      undo.forEach(Runnable::run);
      adapter.onHyperparametersChanged();
    };
  }

  private Map<String, String> initialWith(Map<String, String> changes) {
    Map<String, String> values = new TreeMap<>(initial);
    values.putAll(changes);
    return values;
  }

  /** Sets the values, and returns the names that were not rejected. */
  private Set<String> set(Map<String, String> values, Deque<Runnable> undo) {
    Set<String> applied = setOnce(values, undo);
    // The first pass may have replaced a schedule, which has hyperparameters of its own.
    return undo.isEmpty() ? applied : setOnce(values, undo);
  }

  private Set<String> setOnce(Map<String, String> values, Deque<Runnable> undo) {
    Set<String> applied = new HashSet<>();
    adapter
        .hyperparameters()
        .forEach(
            (name, each) -> {
              String wanted = values.get(name);
              try {
                if (wanted != null && !wanted.equals(each.value())) {
                  undo.push(each.set(wanted));
                }
                applied.add(name);
              } catch (IllegalArgumentException e) {
                // The caller reports the rejected name, or compares the optimizers' descriptions
                // afterwards.
              }
            });
    return applied;
  }

  /** Adds the optimizer's current description to the signature that the ranks must agree on. */
  CallSignature describe(CallSignature call) {
    return addFacts(adapter.describeOptimizer(), call);
  }

  private static CallSignature addFacts(List<String> facts, CallSignature call) {
    CallSignature described = call;
    for (String fact : facts) {
      described = described.with(SignatureField.MODEL_DETAIL, fact);
    }
    return described;
  }

  public void save(CheckpointWriter out) {
    out.put(CHANGED, encodeChanges());
  }

  private static SortedMap<String, String> savedIn(CheckpointEntryReader in) {
    return decode(in.bytes(CHANGED))
        .orElseThrow(
            () -> in.error("its hyperparameters are malformed; restore another checkpoint"));
  }

  /** Throws a {@link CheckpointException} unless {@link #load} would work. */
  void requireCompatible(CheckpointEntryReader in) {
    if (!in.has(CHANGED)) {
      return;
    }
    SortedMap<String, String> unapplied = savedIn(in);
    Deque<Runnable> undo = new ArrayDeque<>();
    try {
      Set<String> applied = set(unapplied, undo);
      unapplied.keySet().removeAll(applied);
    } finally {
      undo.forEach(Runnable::run);
    }
    if (!unapplied.isEmpty()) {
      throw in.error(
          String.format(
              Locale.ROOT,
              "%.200s was changed to %.200s while it trained, which cannot be done to this model"
                  + " from outside; make that change before you resume",
              unapplied.firstKey(),
              unapplied.get(unapplied.firstKey())));
    }
  }

  /**
   * Sets the hyperparameters that the checkpoint names. The others stay as the program has set
   * them.
   */
  void load(CheckpointEntryReader in) {
    if (in.has(CHANGED)) {
      apply(savedIn(in));
    }
  }

  /**
   * Runs {@code work} with the values that the checkpoint was saved with, since the layout of the
   * optimizer's state may depend on them.
   */
  void runWithSavedValues(CheckpointEntryReader in, Runnable work) {
    Runnable undo = apply(initialWith(in.has(CHANGED) ? savedIn(in) : Map.of()));
    try {
      work.run();
    } finally {
      undo.run();
    }
  }

  /** Adds what a joiner needs besides {@link #save}. */
  public void saveForJoiner(CheckpointWriter out) {
    out.put(INITIAL, encode(initial))
        .put(DESCRIPTION, StringListCodec.encode(adapter.describeOptimizer()));
  }

  /**
   * Adopts all values from a member's snapshot.
   *
   * @throws MismatchException if this model's optimizer then still differs from the member's
   */
  public void loadAsJoiner(CheckpointEntryReader snapshot) {
    initial = requireWellFormed(decode(snapshot.bytes(INITIAL)));
    lastVersion = Optional.empty();
    adopt(snapshot.bytes(CHANGED));
    CallSignature ours = describe(CallSignature.of("attach"));
    CallSignature theirs =
        addFacts(
            requireWellFormed(StringListCodec.decode(snapshot.bytes(DESCRIPTION))),
            CallSignature.of("attach"));
    if (ours.hash() != theirs.hash()) {
      throw new MismatchException(
          "cannot join: " + ours.describeDifference("this worker", "a member", theirs));
    }
  }
}
