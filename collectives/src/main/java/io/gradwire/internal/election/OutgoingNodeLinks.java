package io.gradwire.internal.election;

import io.gradwire.internal.membership.CoordinatorDirectory;
import io.gradwire.internal.membership.NodeContact;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.Reconnector;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.PeerRole;
import io.netty.buffer.Unpooled;
import java.util.ArrayDeque;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/**
 * A node's connections to other nodes, on which it only sends. Raft repeats what is lost, so a
 * message is dropped when its connection fails or is full. Since each node dials for itself, only
 * one that most voters can reach is elected.
 */
final class OutgoingNodeLinks {
  /** The messages that wait for one dial. */
  private static final int MAX_WAITING = 8;

  private final ProtocolEnvironment environment;
  private final CoordinatorDirectory directory;
  private final ElectionTiming timing;

  /** A contact without a node stands for whichever node listens at its address. */
  private final Map<NodeContact, Link> links = new LinkedHashMap<>();

  private NodeMessage.@Nullable Presence presence;

  OutgoingNodeLinks(
      ProtocolEnvironment environment, CoordinatorDirectory directory, ElectionTiming timing) {
    this.environment = environment;
    this.directory = directory;
    this.timing = timing;
  }

  static NodeContact anyNodeAt(HostPort address) {
    return new NodeContact(NodeContact.NO_NODE, address, "");
  }

  /** Opens a link, or keeps it open for a little longer. */
  void keepOpen(NodeContact contact) {
    linkTo(contact).wantedNs = environment.nowNs();
  }

  private Link linkTo(NodeContact contact) {
    Link link = links.get(contact);
    if (link == null) {
      link = new Link(contact);
      links.put(contact, link);
      link.reconnector.dial(link);
    }
    return link;
  }

  void send(NodeContact contact, NodeMessage message) {
    keepOpen(contact);
    linkTo(contact).send(message);
  }

  /** Tells every linked node, now and when it is linked later, of this node's state. */
  void setPresence(NodeMessage.Presence current) {
    if (!current.equals(presence)) {
      presence = current;
      links.values().stream()
          .filter(link -> link.reconnector.connection() != null)
          .forEach(link -> link.send(current));
    }
  }

  /** Whether the last dial has failed. A connection that breaks is dialled again at once. */
  boolean isDown(NodeContact contact) {
    Link link = links.get(contact);
    return link != null && link.failure != null;
  }

  /** Whether the node's machine has answered that the node is not there. */
  boolean isRefused(NodeContact contact) {
    Link link = links.get(contact);
    return link != null
        && (link.failure == CloseReason.REFUSED || link.failure == CloseReason.GOODBYE);
  }

  void tick() {
    for (Link link : List.copyOf(links.values())) {
      if (environment.nowNs() - link.wantedNs > timing.electionNs()) {
        links.remove(link.contact);
        link.reconnector.close();
      } else if (link.contact.node() != NodeContact.NO_NODE
          && !environment.trust().allows(link.contact.key(), PeerRole.COORDINATOR)) {
        link.reconnector.abort();
        link.failure = CloseReason.DENIED;
      } else if (link.reconnector.isDue()) {
        link.reconnector.dial(link);
      }
    }
  }

  /** Closes the links gracefully, after their last messages. */
  void close() {
    links.values().forEach(link -> link.reconnector.close());
    links.clear();
  }

  private final class Link implements Connection.Listener {
    final NodeContact contact;
    final Reconnector reconnector;
    final Queue<NodeMessage> waiting = new ArrayDeque<>();
    long wantedNs = environment.nowNs();
    long openedNs = -1;
    @Nullable CloseReason failure;

    Link(NodeContact contact) {
      this.contact = contact;
      reconnector = environment.newReconnector(this::dial);
    }

    private void dial(Connection.Listener attempt) {
      byte[] hello =
          new NodeMessage.NodeHello(directory.ownNode(), contact.node(), contact.address())
              .encode();
      if (contact.node() == NodeContact.NO_NODE) {
        environment.dial(contact.address(), ExpectedPeer.COORDINATOR, hello, attempt);
      } else {
        directory.dial(environment, contact, hello, attempt);
      }
    }

    void send(NodeMessage message) {
      Connection connection = reconnector.connection();
      if (connection == null) {
        waiting.add(message);
        if (waiting.size() > MAX_WAITING) {
          waiting.remove();
        }
      } else if (connection.isWritable()) {
        connection.send(Unpooled.wrappedBuffer(message.encode()));
        connection.flush();
      } else {
        // A new connection begins with the current presence.
        reconnector.abort();
      }
    }

    @Override
    public void opened(Connection connection) {
      openedNs = environment.nowNs();
      // Another process on the node's port accepts the connection, and then closes it.
      failure = failure == CloseReason.GOODBYE ? failure : null;
      if (presence != null) {
        send(presence);
      }
      for (int count = waiting.size(); count > 0; count--) {
        send(waiting.remove());
      }
    }

    @Override
    public void received(InboundMessage message) {
      message.close();
    }

    @Override
    public void stalled(boolean silent) {
      if (silent) {
        reconnector.abort();
        openedNs = -1;
      }
    }

    @Override
    public void closed(CloseReason closeReason, String reason) {
      if (openedNs < 0 || closeReason == CloseReason.GOODBYE) {
        failure = closeReason;
        waiting.clear();
      } else if (environment.nowNs() - openedNs > timing.heartbeatNs()) {
        reconnector.resetBackoff();
      }
      openedNs = -1;
    }
  }
}
