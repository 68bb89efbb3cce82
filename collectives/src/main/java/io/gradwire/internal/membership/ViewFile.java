package io.gradwire.internal.membership;

import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** A {@link Journal} in a checkpoint file. Sites, keys and sub-groups are written only if there are any. */
public record ViewFile(Path file, String job) implements Journal {
  private static final String KIND = "view";
  private static final String SITES = "sites";
  private static final String KEYS = "keys";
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
            String.format(
                Locale.ROOT,
                "belongs to job \"%s\" and this coordinator to job \"%s\"; give each job its own"
                    + " file",
                in.text("job"),
                job));
      }
      try {
        Map<Long, String> keys = keys(in);
        return Optional.of(
            new Entry(
                Terms.read(Fields.of(in.bytes("terms"))),
                roster(in, keys),
                in.has(GROUPS) ? groups(Fields.of(in.bytes(GROUPS)), keys) : List.of(),
                in.has(PARTIAL)));
      } catch (MalformedException e) {
        throw in.refusal("holds no valid view; delete it");
      }
    }
  }

  /** Reads the members' keys, by incarnation. */
  private static Map<Long, String> keys(Checkpoint in) {
    Map<Long, String> keys = new HashMap<>();
    if (in.has(KEYS)) {
      Fields list = Fields.of(in.bytes(KEYS));
      list.list(() -> Map.entry(list.i64(), list.text()))
          .forEach(entry -> keys.put(entry.getKey(), entry.getValue()));
    }
    return keys;
  }

  private static Roster roster(Checkpoint in, Map<Long, String> keys) {
    Fields members = Fields.of(in.bytes("roster"));
    Supplier<String> sites = in.has(SITES) ? Fields.of(in.bytes(SITES))::text : () -> "";
    return roster(members, sites, keys);
  }

  private static Roster roster(Fields in, Supplier<String> sites, Map<Long, String> keys) {
    return Roster.read(
        in,
        () -> {
          Applicant member = Applicant.read(in, sites);
          return member.withKey(keys.getOrDefault(member.incarnation(), ""));
        });
  }

  private static List<Entry> groups(Fields in, Map<Long, String> keys) {
    List<Entry> groups =
        in.list(() -> new Entry(Terms.readSubgroup(in), roster(in, in::text, keys)));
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
    List<Applicant> keyed =
        Stream.concat(Stream.of(entry), entry.groups().stream())
            .flatMap(group -> group.roster().members().stream())
            .filter(member -> !member.key().isEmpty())
            .toList();
    if (!keyed.isEmpty()) {
      contents.put(KEYS, Fields.encode(out -> writeKeys(keyed, out)));
    }
    if (entry.partial()) {
      contents.put(PARTIAL, 1);
    }
    contents.save(file);
  }

  private static void writeKeys(List<Applicant> members, ByteBuf out) {
    Fields.writeList(
        out,
        members,
        member -> Fields.writeText(out.writeLongLE(member.incarnation()), member.key()));
  }

  private static void write(List<Entry> groups, ByteBuf out) {
    Fields.writeList(
        out,
        groups,
        group -> {
          group.terms().writeSubgroup(out);
          group.roster().write(out, Applicant::writeKeyless);
        });
  }
}
