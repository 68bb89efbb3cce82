package io.gradwire.internal.membership;

import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Optional;

/** A journal in a checkpoint container. */
public record ViewFile(Path file, String job) implements Journal {
  private static final String KIND = "view";

  @Override
  public Optional<Entry> read() {
    if (Files.notExists(file)) {
      return Optional.empty();
    }
    try (Checkpoint in = Checkpoint.open(file, KIND)) {
      if (!in.text("job").equals(job)) {
        throw in.refusal(
            "belongs to job \"%s\" and this coordinator to job \"%s\"; give each job its own file"
                .formatted(in.text("job"), job));
      }
      try {
        return Optional.of(
            new Entry(
                Terms.read(Fields.of(in.bytes("terms"))),
                Roster.read(Fields.of(in.bytes("roster")))));
      } catch (MalformedException e) {
        throw in.refusal("holds no valid view; delete it");
      }
    }
  }

  @Override
  public void write(Entry entry) {
    new Contents(KIND)
        .put("job", job)
        .put("terms", Fields.encode(entry.terms()::write))
        .put("roster", Fields.encode(entry.roster()::write))
        .save(file);
  }
}
