package io.gradwire.internal.membership;

import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.function.Supplier;

/** A journal in a checkpoint container. What a plain world does not have is left out. */
public record ViewFile(Path file, String job) implements Journal {
  private static final String KIND = "view";
  private static final String SITES = "sites";
  private static final String GROUPS = "groups";
  private static final String PARTIAL = "partial";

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
                roster(in),
                in.has(GROUPS) ? groups(Fields.of(in.bytes(GROUPS))) : List.of(),
                in.has(PARTIAL)));
      } catch (MalformedException e) {
        throw in.refusal("holds no valid view; delete it");
      }
    }
  }

  private static Roster roster(Checkpoint in) {
    Fields members = Fields.of(in.bytes("roster"));
    Supplier<String> sites = in.has(SITES) ? Fields.of(in.bytes(SITES))::text : () -> "";
    return Roster.read(members, () -> Applicant.read(members, sites));
  }

  private static List<Entry> groups(Fields in) {
    List<Entry> groups = in.list(() -> new Entry(Terms.readSubgroup(in), Roster.read(in)));
    for (Entry group : groups) {
      if (group.roster().ranks().stream().anyMatch(rank -> rank >= group.terms().size())) {
        throw new MalformedException("holds a rank beyond its group");
      }
    }
    return groups;
  }

  @Override
  public void write(Entry entry) {
    List<Applicant> members = entry.roster().members();
    Contents contents =
        new Contents(KIND)
            .put("job", job)
            .put("terms", Fields.encode(entry.terms()::write))
            .put("roster", Fields.encode(out -> entry.roster().write(out, Applicant::writePlace)));
    if (members.stream().anyMatch(member -> !member.site().isEmpty())) {
      contents.put(
          SITES,
          Fields.encode(out -> members.forEach(member -> Fields.writeText(out, member.site()))));
    }
    if (!entry.groups().isEmpty()) {
      contents.put(GROUPS, Fields.encode(out -> write(entry.groups(), out)));
    }
    if (entry.partial()) {
      contents.put(PARTIAL, 1);
    }
    contents.save(file);
  }

  private static void write(List<Entry> groups, ByteBuf out) {
    Fields.writeList(
        out,
        groups,
        group -> {
          group.terms().writeSubgroup(out);
          group.roster().write(out);
        });
  }
}
