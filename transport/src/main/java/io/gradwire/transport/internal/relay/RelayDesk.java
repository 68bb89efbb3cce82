package io.gradwire.transport.internal.relay;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.relay.Note.Kind;
import io.gradwire.transport.internal.trust.Role;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The control side of a relay: it registers workers, looks them up, and issues tickets for relayed sockets. Workers register again after a restart, so nothing is stored. */
public final class RelayDesk implements Transport.Acceptor {
  private static final Logger LOG = LoggerFactory.getLogger(RelayDesk.class);
  private static final int MAX_WORKERS = 8192;

  /** A worker registers one ID for each of its groups. */
  private static final int MAX_NAMES = 2048;

  /** Reserves a pipe between two workers. */
  public interface Tickets {
    /** Returns the caller's ticket and the callee's, or an empty list if the relay is full. */
    List<byte[]> issue(String callerKey, String calleeKey);
  }

  /** An ID is scoped to the key that registered it, so no worker can receive another's connections. */
  private record Entry(String key, long name) {}

  private final Tickets tickets;
  private final Map<Entry, Tenant> directory = new HashMap<>();
  private final Map<Long, Tenant> tenants = new HashMap<>();
  private long lines;

  public RelayDesk(Tickets tickets) {
    this.tickets = tickets;
  }

  @Override
  public Role role() {
    return Role.RELAY;
  }

  /** Control connections carry only small messages. */
  @Override
  public int roomyConnections() {
    return 0;
  }

  @Override
  public void refused(String reason) {
    LOG.warn("Turned away {}", reason.replace("this worker", "the relay"));
  }

  @Override
  public Connection.Listener accepted(Connection connection, byte[] greeting) {
    Tenant tenant = new Tenant(connection, ++lines);
    if (tenants.size() < MAX_WORKERS && Note.GREETING.equals(new String(greeting, UTF_8))) {
      tenants.put(tenant.line, tenant);
    } else {
      connection.abort();
    }
    return tenant;
  }

  private final class Tenant implements Connection.Listener {
    private final Connection connection;
    private final long line;
    private final Set<Entry> entries = new HashSet<>();

    Tenant(Connection connection, long line) {
      this.connection = connection;
      this.line = line;
    }

    @Override
    public void received(Parcel parcel) {
      Note note = Note.read(parcel);
      if (note == null || entries.size() > MAX_NAMES) {
        connection.abort();
        return;
      }
      Entry own = new Entry(connection.key(), note.name());
      switch (note.kind()) {
        case REGISTER -> {
          entries.add(own);
          directory.put(own, this);
        }
        case WITHDRAW -> {
          entries.remove(own);
          directory.remove(own, this);
        }
        case RING -> {
          Tenant caller = tenants.get(note.name());
          if (caller != null) {
            new Note(Kind.FOUND, note.serial(), 0).sendOn(caller.connection);
          }
        }
        case FIND, OPEN -> call(note);
        default -> connection.abort();
      }
    }

    private void call(Note note) {
      Tenant callee = directory.get(new Entry(new String(note.rest(), UTF_8), note.name()));
      if (callee == null) {
        new Note(Kind.MISSING, note.serial(), 0).sendOn(connection);
      } else if (note.kind() == Kind.FIND) {
        new Note(Kind.RING, note.serial(), line).sendOn(callee.connection);
      } else {
        List<byte[]> pair = tickets.issue(connection.key(), callee.connection.key());
        new Note(Kind.TICKET, note.serial(), 0, pair.isEmpty() ? new byte[0] : pair.get(0))
            .sendOn(connection);
        if (!pair.isEmpty()) {
          new Note(Kind.CALL, 0, note.name(), pair.get(1)).sendOn(callee.connection);
        }
      }
    }

    @Override
    public void closed(Ending ending, String reason) {
      tenants.remove(line);
      entries.forEach(entry -> directory.remove(entry, this));
    }
  }
}
