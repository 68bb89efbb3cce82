package io.gradwire.internal.election;

import io.gradwire.internal.election.NodeMessage.NodeHello;
import io.gradwire.internal.election.NodeMessage.Presence;
import io.gradwire.internal.membership.CoordinatorDirectory;
import io.gradwire.internal.membership.NodeContact;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.trust.PeerRole;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** The connections that other nodes have dialled, and what each node has last said of itself. */
final class IncomingNodeLinks {
  /** A node that is connected. */
  record PresentNode(NodeContact contact, Presence presence) {}

  private final ProtocolEnvironment environment;
  private final CoordinatorDirectory directory;
  private final List<Link> links = new ArrayList<>();
  private HostPort dialledAddress = new HostPort("", 0);

  IncomingNodeLinks(ProtocolEnvironment environment, CoordinatorDirectory directory) {
    this.environment = environment;
    this.directory = directory;
  }

  /** The receiver gets the messages of Raft, and the removals. */
  Connection.Listener accept(
      Connection connection, byte[] helloBytes, Consumer<NodeMessage> receiver) {
    NodeHello hello = (NodeHello) NodeMessage.CODEC.decode(WireReader.of(helloBytes));
    Link link = new Link(connection, hello.from(), receiver);
    boolean forThisNode = hello.to() == NodeContact.NO_NODE || hello.to() == directory.ownNode();
    if (!forThisNode || !environment.trust().allows(connection.key(), PeerRole.COORDINATOR)) {
      connection.close();
    } else {
      links.add(link);
      dialledAddress =
          hello.to() == NodeContact.NO_NODE && hello.dialled().isWellFormed()
              ? hello.dialled()
              : dialledAddress;
    }
    return link;
  }

  /** Closes the connections of nodes that the allow-list no longer lets coordinate. */
  void dropRevoked() {
    for (Link link : List.copyOf(links)) {
      if (!environment.trust().allows(link.connection.key(), PeerRole.COORDINATOR)) {
        links.remove(link);
        link.connection.abort();
      }
    }
  }

  /** The configured address at which a node has reached this one. Its host is empty until then. */
  HostPort dialledAddress() {
    return dialledAddress;
  }

  /** The other nodes that are connected and not silent, each once. */
  Collection<PresentNode> present() {
    Map<Long, PresentNode> nodes = new LinkedHashMap<>();
    for (Link link : links) {
      Presence presence = link.presence;
      if (presence != null && !link.silent && link.node != directory.ownNode()) {
        nodes.put(
            link.node,
            new PresentNode(
                new NodeContact(link.node, presence.address(), link.connection.key()), presence));
      }
    }
    return nodes.values();
  }

  boolean isRetiring(long node) {
    return links.stream()
        .anyMatch(link -> link.node == node && link.presence != null && link.presence.retiring());
  }

  void close() {
    List.copyOf(links).forEach(link -> link.connection.close());
    links.clear();
  }

  private final class Link implements Connection.Listener {
    final Connection connection;
    final long node;
    final Consumer<NodeMessage> receiver;
    @Nullable Presence presence;
    boolean silent;

    Link(Connection connection, long node, Consumer<NodeMessage> receiver) {
      this.connection = connection;
      this.node = node;
      this.receiver = receiver;
    }

    @Override
    public void received(InboundMessage inbound) {
      NodeMessage message;
      try (inbound) {
        if (!links.contains(this)) {
          return;
        }
        message = NodeMessage.CODEC.decode(new WireReader(inbound.bytes()));
      }
      if (message instanceof Presence state) {
        presence = state;
        directory.update(state.latest());
      } else if (message instanceof NodeMessage.Consensus consensus
          && consensus.from().node() != node) {
        throw new MalformedMessageException("sent another node's message");
      } else {
        receiver.accept(message);
      }
    }

    @Override
    public void stalled(boolean isSilent) {
      silent = isSilent;
    }

    @Override
    public void closed(CloseReason closeReason, String reason) {
      links.remove(this);
    }
  }
}
