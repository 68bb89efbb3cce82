package io.gradwire.compress.internal.codec.composite;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.codec.state.CodecState;
import java.util.List;

/**
 * Codec state with one value for each part, such as PowerSGD's last factors. The values of two
 * ranks cannot be added, so saved ones are loaded only while these are still unused.
 */
abstract class NonAdditiveState<T> implements CodecState {
  private final List<Layout.Part> parts;
  private List<T> values = List.of();
  private boolean used;

  /** Has no values until the first {@link #reset}. */
  NonAdditiveState(List<Layout.Part> parts) {
    this.parts = parts;
  }

  abstract T create(Layout.Part part);

  /** Creates a part's value from a checkpoint, or throws a {@link CheckpointException}. */
  abstract T load(Layout.Part part, CheckpointEntryReader in);

  /** The value of the part with this index. A reset or a restore replaces it. */
  T get(int index) {
    return values.get(index);
  }

  void markUsed() {
    used = true;
  }

  @Override
  public Runnable prepareAbsorb(CheckpointEntryReader in, float scale) {
    List<T> loaded = parts.stream().map(part -> load(part, in)).toList();
    return () -> set(used ? values : loaded, true);
  }

  @Override
  public Runnable reset() {
    List<T> old = values;
    boolean wasUsed = used;
    set(parts.stream().map(this::create).toList(), false);
    return () -> set(old, wasUsed);
  }

  private void set(List<T> newValues, boolean areUsed) {
    values = newValues;
    used = areUsed;
  }
}
