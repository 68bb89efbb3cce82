package io.gradwire.training.internal;

import io.gradwire.compress.internal.checkpoint.Contents;
import java.nio.file.Path;
import java.util.function.Consumer;

/** A checkpoint in which each owner writes a file with its shards. */
abstract class ShardCheckpointState implements CheckpointState {
  private final String kind;
  private final Owners owners;

  ShardCheckpointState(String kind, Owners owners) {
    this.kind = kind;
    this.owners = owners;
  }

  /** Adds this owner's entries. */
  abstract void addEntries(Contents contents);

  @Override
  public final String kind() {
    return kind;
  }

  @Override
  public final boolean isSharded() {
    return true;
  }

  @Override
  public final boolean write(Path file, Consumer<Contents> header) {
    Contents contents = new Contents(kind);
    addEntries(contents);
    header.accept(contents);
    return owners.group().save(() -> contents, file);
  }
}
