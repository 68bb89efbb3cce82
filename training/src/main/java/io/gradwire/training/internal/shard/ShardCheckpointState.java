package io.gradwire.training.internal.shard;

import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.training.internal.checkpoint.CheckpointContents;
import java.nio.file.Path;
import java.util.function.Consumer;

/** A checkpoint in which each owner writes a file with its shards. */
abstract class ShardCheckpointState implements CheckpointContents {
  private final String kind;
  private final ShardGroup shardGroup;

  ShardCheckpointState(String kind, ShardGroup shardGroup) {
    this.kind = kind;
    this.shardGroup = shardGroup;
  }

  /** Adds this owner's entries. */
  abstract void addEntries(CheckpointWriter writer);

  @Override
  public final String kind() {
    return kind;
  }

  @Override
  public final boolean isSharded() {
    return true;
  }

  @Override
  public final boolean write(Path file, Consumer<CheckpointWriter> header) {
    CheckpointWriter writer = new CheckpointWriter(kind);
    addEntries(writer);
    header.accept(writer);
    return shardGroup.group().save(() -> writer, file);
  }
}
