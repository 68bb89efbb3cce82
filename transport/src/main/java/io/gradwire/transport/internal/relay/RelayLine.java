package io.gradwire.transport.internal.relay;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
import java.net.InetSocketAddress;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A worker's control connection to one relay. It reconnects with backoff, unless the relay has rejected this worker. */
final class RelayLine implements Connection.Listener {
  private static final Logger LOG = LoggerFactory.getLogger(RelayLine.class);
  private static final int LONGEST_PAUSE_TICKS = 20;

  final String name;
  private final InetSocketAddress address;
  private final Relays relays;
  private @Nullable Connection connection;
  private String trouble = "has not answered yet";
  private boolean idle = true;
  private int failures;
  private int pauseTicks;

  RelayLine(InetSocketAddress address, Relays relays) {
    this.address = address;
    this.relays = relays;
    name = Addresses.format(address);
  }

  /** Returns null while disconnected. */
  @Nullable Connection connection() {
    return connection;
  }

  /** Returns why the relay is disconnected, as a clause for an error message. */
  String trouble() {
    return "the relay " + name + " " + trouble;
  }

  void say(Note note) {
    if (connection != null) {
      note.sendOn(connection);
    }
  }

  void tick() {
    if (idle && --pauseTicks < 0) {
      idle = false;
      relays.host().dialRelay(address, Note.GREETING.getBytes(UTF_8), this);
    }
  }

  @Override
  public void opened(Connection opened) {
    connection = opened;
    relays.connected(this);
  }

  @Override
  public void received(Parcel parcel) {
    Note note = Note.read(parcel);
    if (note != null) {
      failures = 0;
      relays.heard(this, note);
    }
  }

  @Override
  public void stalled(boolean silent) {
    if (silent && connection != null) {
      connection.abort();
    }
  }

  @Override
  public void closed(Ending ending, String reason) {
    boolean news = connection != null || failures == 0;
    connection = null;
    trouble = reason;
    idle = ending != Ending.INCOMPATIBLE && ending != Ending.DENIED;
    pauseTicks = Math.min(LONGEST_PAUSE_TICKS, failures++);
    if (!relays.isClosed() && (news || !idle)) {
      LOG.warn("{} the relay {}, which {}", idle ? "Still trying" : "Giving up on", name, reason);
    }
    relays.lost(this);
  }

  void close() {
    idle = false;
    if (connection != null) {
      connection.abort();
    }
  }
}
