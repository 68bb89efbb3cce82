package io.gradwire.internal.membership;

import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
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

/**
 * A {@link ViewStore} in a checkpoint file. Sites, keys and sub-groups are written only if there
 * are any.
 */
public record FileViewStore(Path file, String job) implements ViewStore {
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
    try (CheckpointEntryReader in = CheckpointEntryReader.open(file, KIND)) {
      if (!in.text("job").equals(job)) {
        throw in.error(
            String.format(
                Locale.ROOT,
                "belongs to job \"%s\" and this coordinator to job \"%s\"; give each job its own"
                    + " file",
                in.text("job"),
                job));
      }
      try {
        Map<Long, String> keys = readKeys(in);
        return Optional.of(
            new Entry(
                GroupConfig.read(WireReader.of(in.bytes("terms"))),
                readView(in, keys),
                in.has(GROUPS) ? readGroups(WireReader.of(in.bytes(GROUPS)), keys) : List.of(),
                in.has(PARTIAL)));
      } catch (MalformedMessageException e) {
        throw in.error("holds no valid view; delete it");
      }
    }
  }

  /** Reads the members' keys, by incarnation. */
  private static Map<Long, String> readKeys(CheckpointEntryReader in) {
    Map<Long, String> keys = new HashMap<>();
    if (in.has(KEYS)) {
      WireReader list = WireReader.of(in.bytes(KEYS));
      list.readList(() -> Map.entry(list.readLong(), list.readText()))
          .forEach(entry -> keys.put(entry.getKey(), entry.getValue()));
    }
    return keys;
  }

  private static MembershipView readView(CheckpointEntryReader in, Map<Long, String> keys) {
    WireReader members = WireReader.of(in.bytes("roster"));
    Supplier<String> sites = in.has(SITES) ? WireReader.of(in.bytes(SITES))::readText : () -> "";
    return readView(members, sites, keys);
  }

  private static MembershipView readView(
      WireReader in, Supplier<String> sites, Map<Long, String> keys) {
    return MembershipView.read(
        in,
        () -> {
          MemberInfo member = MemberInfo.read(in, sites);
          return member.withKey(keys.getOrDefault(member.incarnation(), ""));
        });
  }

  private static List<Entry> readGroups(WireReader in, Map<Long, String> keys) {
    List<Entry> groups =
        in.readList(
            () -> new Entry(GroupConfig.readSubgroup(in), readView(in, in::readText, keys)));
    for (Entry group : groups) {
      if (group.membershipView().ranks().stream()
          .anyMatch(rank -> rank >= group.groupConfig().size())) {
        throw new MalformedMessageException("holds a rank beyond its group");
      }
    }
    return groups;
  }

  @Override
  public void write(Entry entry) {
    List<MemberInfo> members = entry.membershipView().members();
    CheckpointWriter writer =
        new CheckpointWriter(KIND)
            .put("job", job)
            .put("terms", WireReader.encode(entry.groupConfig()::write))
            .put(
                "roster",
                WireReader.encode(
                    out -> entry.membershipView().write(out, MemberInfo::writeWithoutSiteAndKey)));
    if (members.stream().anyMatch(member -> !member.site().isEmpty())) {
      writer.put(
          SITES,
          WireReader.encode(
              out -> members.forEach(member -> WireReader.writeText(out, member.site()))));
    }
    if (!entry.groups().isEmpty()) {
      writer.put(GROUPS, WireReader.encode(out -> write(entry.groups(), out)));
    }
    List<MemberInfo> keyed =
        Stream.concat(Stream.of(entry), entry.groups().stream())
            .flatMap(group -> group.membershipView().members().stream())
            .filter(member -> !member.key().isEmpty())
            .toList();
    if (!keyed.isEmpty()) {
      writer.put(KEYS, WireReader.encode(out -> writeKeys(keyed, out)));
    }
    if (entry.partial()) {
      writer.put(PARTIAL, 1);
    }
    writer.save(file);
  }

  private static void writeKeys(List<MemberInfo> members, ByteBuf out) {
    WireReader.writeList(
        out,
        members,
        member -> WireReader.writeText(out.writeLongLE(member.incarnation()), member.key()));
  }

  private static void write(List<Entry> groups, ByteBuf out) {
    WireReader.writeList(
        out,
        groups,
        group -> {
          group.groupConfig().writeSubgroup(out);
          group.membershipView().write(out, MemberInfo::writeWithoutKey);
        });
  }
}
