package io.gradwire.internal.membership;

import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.settings.HostPort;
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
import java.util.function.BiConsumer;
import java.util.function.Supplier;
import java.util.stream.Stream;

/**
 * A {@link ViewStore} in a checkpoint file. The last four entries are written only if they apply.
 * {@link WireReader} describes the fields' formats.
 *
 * <pre>
 * job      text
 * terms    | size u32 | minMembers u32 |
 * roster   | view number u32 | list of member |
 * sites    | site text | for each member of the roster
 * groups   list of: | path text | list of rank u32 | minMembers u32 | view number u32 |
 *                   | list of: member, site text |
 * keys     list of: | incarnation u64 | key text |
 * partial  1
 *
 * member:  | rank u32 | incarnation u64 | port u32 | host text |
 * </pre>
 *
 * <p>The kind is {@code view}. Texts and lists start with a u32 count.
 *
 * <pre>
 * job      the job's name
 * terms    | world size u32 | minimum u32 |
 * roster   | view u32 | list, oldest first, of: rank i32, incarnation u64, port u32, host text |
 *          An empty list means that the group has ended.
 * sites    a text for each member
 * groups   list of: path text, list of ranks u32 in the parent, minimum u32, roster with each
 *          member's site text appended
 * keys     list of: incarnation u64, fingerprint text
 * partial  marks a view that was recovered from the workers, so more groups may be running
 * </pre>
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
        return Optional.of(readWorld(in));
      } catch (MalformedMessageException e) {
        throw in.error("holds no valid view; delete it");
      }
    }
  }

  private static Entry readWorld(CheckpointEntryReader in) {
    Map<Long, String> keys = new HashMap<>();
    if (in.has(KEYS)) {
      WireReader list = WireReader.of(in.bytes(KEYS));
      list.readList(() -> Map.entry(list.readLong(), list.readText()))
          .forEach(entry -> keys.put(entry.getKey(), entry.getValue()));
    }
    WireReader terms = WireReader.of(in.bytes("terms"));
    AgreedGroupSettings config = new AgreedGroupSettings(terms.readInt(), terms.readInt());
    config.validate();
    Supplier<String> sites = in.has(SITES) ? WireReader.of(in.bytes(SITES))::readText : () -> "";
    MembershipView view = readView(WireReader.of(in.bytes("roster")), sites, keys);
    List<Entry> groups = List.of();
    if (in.has(GROUPS)) {
      WireReader list = WireReader.of(in.bytes(GROUPS));
      groups = list.readList(() -> readGroup(list, keys));
    }
    return new Entry(config, view, groups, in.has(PARTIAL));
  }

  private static Entry readGroup(WireReader in, Map<Long, String> keys) {
    String path = in.readText();
    List<Integer> ranks = in.readList(in::readInt);
    AgreedGroupSettings config = new AgreedGroupSettings(ranks.size(), in.readInt(), path, ranks);
    config.validate();
    MembershipView view = readView(in, in::readText, keys);
    if (view.ranks().stream().anyMatch(rank -> rank >= config.size())) {
      throw new MalformedMessageException("holds a rank beyond its group");
    }
    return new Entry(config, view);
  }

  private static MembershipView readView(
      WireReader in, Supplier<String> sites, Map<Long, String> keys) {
    Supplier<MemberInfo> member =
        () -> {
          int rank = in.readInt();
          long incarnation = in.readLong();
          int port = in.readInt();
          HostPort address = new HostPort(in.readText(), port);
          return new MemberInfo(
              rank, incarnation, address, sites.get(), keys.getOrDefault(incarnation, ""));
        };
    MembershipView view = new MembershipView(in.readInt(), in.readList(member));
    view.members().forEach(MemberInfo::validate);
    view.validate();
    return view;
  }

  @Override
  public void write(Entry entry) {
    AgreedGroupSettings config = entry.groupConfig();
    List<MemberInfo> members = entry.membershipView().members();
    CheckpointWriter writer =
        new CheckpointWriter(KIND)
            .put("job", job)
            .put(
                "terms",
                WireReader.encode(
                    out -> out.writeIntLE(config.size()).writeIntLE(config.minMembers())))
            .put("roster", WireReader.encode(out -> writeView(out, entry.membershipView(), false)));
    if (members.stream().anyMatch(member -> !member.site().isEmpty())) {
      writer.put(
          SITES,
          WireReader.encode(
              out -> members.forEach(member -> WireReader.writeText(out, member.site()))));
    }
    if (!entry.groups().isEmpty()) {
      writer.put(GROUPS, encodeList(entry.groups(), FileViewStore::writeGroup));
    }
    List<MemberInfo> keyed =
        Stream.concat(Stream.of(entry), entry.groups().stream())
            .flatMap(group -> group.membershipView().members().stream())
            .filter(member -> !member.key().isEmpty())
            .toList();
    if (!keyed.isEmpty()) {
      writer.put(
          KEYS,
          encodeList(
              keyed,
              (out, member) ->
                  WireReader.writeText(out.writeLongLE(member.incarnation()), member.key())));
    }
    if (entry.partial()) {
      writer.put(PARTIAL, 1);
    }
    writer.save(file);
  }

  private static <T> byte[] encodeList(List<T> items, BiConsumer<ByteBuf, T> writer) {
    return WireReader.encode(
        out -> WireReader.writeList(out, items, item -> writer.accept(out, item)));
  }

  private static void writeGroup(ByteBuf out, Entry group) {
    WireReader.writeText(out, group.groupConfig().path());
    WireReader.writeList(out, group.groupConfig().ranks(), out::writeIntLE);
    writeView(out.writeIntLE(group.groupConfig().minMembers()), group.membershipView(), true);
  }

  private static void writeView(ByteBuf out, MembershipView view, boolean withSites) {
    out.writeIntLE(view.number()).writeIntLE(view.members().size());
    for (MemberInfo member : view.members()) {
      out.writeIntLE(member.rank()).writeLongLE(member.incarnation());
      WireReader.writeText(out.writeIntLE(member.address().port()), member.address().host());
      if (withSites) {
        WireReader.writeText(out, member.site());
      }
    }
  }
}
