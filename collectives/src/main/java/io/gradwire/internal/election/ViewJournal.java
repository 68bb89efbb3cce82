package io.gradwire.internal.election;

import io.gradwire.internal.membership.AgreedGroupSettings;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.RecordCodec;
import io.gradwire.internal.wire.WireReader;
import io.microraft.statemachine.StateMachine;
import java.io.ByteArrayOutputStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.function.Consumer;
import java.util.stream.Stream;

/**
 * The state that the voters replicate: the newest view of the world and of each running sub-group.
 * An operation, like a chunk of a snapshot, is a sequence of {@link GroupView}s.
 */
public final class ViewJournal implements StateMachine {
  /** The operation that changes nothing. */
  static final byte[] NO_CHANGE = {};

  /** Far more than the limit on sub-groups can fill. */
  static final int MAX_CHUNKS = 2048;

  private static final int CHUNK_BYTES = 64 * 1024;
  private static final RecordCodec<GroupView> CODEC =
      new RecordCodec<>(0, List.of(GroupView.class));

  /** A group's newest view, which has no members if the group has ended. */
  public record GroupView(AgreedGroupSettings config, MembershipView view, boolean partial) {}

  /** Is told of each state that a node learns to be committed. */
  public interface Observer {
    Observer NONE = (journal, index, entry) -> {};

    void onCommitted(long journal, long index, ViewStore.Entry entry);
  }

  private final long id;
  private final Observer observer;

  /** By path, so that the world comes first. */
  private final SortedMap<String, GroupView> groups = new TreeMap<>();

  ViewJournal(long id, Observer observer) {
    this.id = id;
    this.observer = observer;
  }

  /** Empty until the world has formed. */
  Optional<ViewStore.Entry> read() {
    List<ViewStore.Entry> subgroups =
        groups.values().stream()
            .filter(group -> group.config.isSubgroup())
            .map(group -> new ViewStore.Entry(group.config, group.view))
            .toList();
    return Optional.ofNullable(groups.get(""))
        .map(world -> new ViewStore.Entry(world.config, world.view, subgroups, world.partial));
  }

  boolean hasFormed() {
    return groups.containsKey("");
  }

  boolean isRunning() {
    GroupView world = groups.get("");
    return world != null && !world.view.members().isEmpty();
  }

  /** The operations that turn one state into another. Each fits in a message, as a view does. */
  static List<byte[]> changes(Optional<ViewStore.Entry> before, ViewStore.Entry after) {
    Map<String, GroupView> old = new TreeMap<>();
    before.ifPresent(entry -> split(entry).forEach(group -> old.put(group.config.path(), group)));
    List<GroupView> changed = new ArrayList<>();
    for (GroupView group : split(after)) {
      if (!group.equals(old.remove(group.config.path()))) {
        changed.add(group);
      }
    }
    for (GroupView ended : old.values()) {
      changed.add(
          new GroupView(ended.config, new MembershipView(ended.view.number(), List.of()), false));
    }
    return changed.stream().map(CODEC::encode).toList();
  }

  private static List<GroupView> split(ViewStore.Entry entry) {
    return Stream.concat(Stream.of(entry), entry.groups().stream())
        .map(group -> new GroupView(group.groupConfig(), group.membershipView(), group.partial()))
        .toList();
  }

  /** Returns a received operation, or throws {@link MalformedMessageException}. */
  static byte[] validated(byte[] operation) {
    decode(operation);
    return operation;
  }

  private static List<GroupView> decode(byte[] operation) {
    List<GroupView> views = new ArrayList<>();
    for (WireReader in = WireReader.of(operation); in.hasMore(); ) {
      views.add(CODEC.decode(in));
    }
    return views;
  }

  private void apply(long index, List<Object> operations) {
    for (Object operation : operations) {
      for (GroupView group : decode((byte[]) operation)) {
        if (group.config.isSubgroup() && group.view.members().isEmpty()) {
          groups.remove(group.config.path());
        } else {
          groups.put(group.config.path(), group);
        }
      }
    }
    read().ifPresent(entry -> observer.onCommitted(id, index, entry));
  }

  @Override
  public Object runOperation(long commitIndex, Object operation) {
    apply(commitIndex, List.of(operation));
    return true;
  }

  @Override
  public void takeSnapshot(long commitIndex, Consumer<Object> chunks) {
    ByteArrayOutputStream chunk = new ByteArrayOutputStream();
    for (GroupView group : groups.values()) {
      byte[] bytes = CODEC.encode(group);
      if (chunk.size() > 0 && chunk.size() + bytes.length > CHUNK_BYTES) {
        chunks.accept(chunk.toByteArray());
        chunk.reset();
      }
      chunk.writeBytes(bytes);
    }
    chunks.accept(chunk.toByteArray());
  }

  @Override
  public void installSnapshot(long commitIndex, List<Object> chunks) {
    groups.clear();
    apply(commitIndex, chunks);
  }

  @Override
  public Object getNewTermOperation() {
    return NO_CHANGE;
  }
}
