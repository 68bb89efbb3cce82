package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.trust.Party;
import io.gradwire.transport.internal.trust.Role;
import io.gradwire.transport.internal.trust.Trust;
import io.netty.buffer.ByteBuf;
import io.netty.channel.ChannelHandlerContext;
import java.io.IOException;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/** The dialling side of a handshake. It sends no hello to a peer whose key is not the expected one. */
final class Outgoing extends Opening {
  /** Turns the socket into a new connection or into a stripe. */
  interface Purpose {
    /** Returns the preamble and the first frame. */
    ByteBuf greeting();

    /** Handles the peer's reply, and replaces the handshake handler with the socket's next handler. */
    void answered(Opening opening, FrameType type, ByteBuf body) throws IOException;

    void failed(Ending ending, String reason);
  }

  /** How long a rejected peer gets to check our key, so that its log names this process too. */
  private static final long COURTESY_MS = 500;

  private final Party party;
  private final Purpose purpose;
  private final Trust trust;
  private @Nullable String objection;
  private long objectedAtMs;

  Outgoing(NettyTransport transport, Wire wire, Party party, Purpose purpose) {
    super(transport, wire, transport.settings().peerTimeout());
    this.party = party;
    this.purpose = purpose;
    trust = transport.settings().trust();
  }

  void start() {
    if (trust.identity() == null) {
      identified();
    } else {
      startTls(true);
    }
  }

  @Override
  void identified() {
    String key = wire.peer().key();
    if (party.role() == Role.WORKER ? key.equals(party.key()) : trust.allows(key, party.role())) {
      say(purpose.greeting());
      setReading(true);
    } else {
      objectedAtMs = waitedMs();
      objection =
          party.role() == Role.WORKER
              ? "is not at that address, where another key answers; check its GRADWIRE_ADVERTISE"
              : trust.objection(wire.peer(), party.role());
    }
  }

  @Override
  public void channelRead(ChannelHandlerContext context, Object message) {
    super.channelRead(context, message);
    if (objection != null) {
      fail(Ending.INCOMPATIBLE, objection);
    }
  }

  @Override
  void tick(long tickMs) {
    super.tick(tickMs);
    if (objection != null && waitedMs() - objectedAtMs > COURTESY_MS) {
      fail(Ending.INCOMPATIBLE, objection);
    }
  }

  @Override
  public void version(int version) throws IOException {
    if (version != Hello.VERSION) {
      throw new IncompatiblePeerException(Hello.otherVersion(version));
    }
  }

  @Override
  void opened(FrameType type, ByteBuf body) throws IOException {
    if (type != FrameType.REFUSAL) {
      purpose.answered(this, type, body);
    } else if (trust.identity() == null) {
      fail(
          Ending.INCOMPATIBLE,
          "admits only those with its secret or an allowed key; set GRADWIRE_SECRET, or"
              + " GRADWIRE_KEY_FILE and GRADWIRE_ALLOW_FILE");
    } else {
      fail(Ending.DENIED, denial(trust));
    }
  }

  /** Describes the peer's rejection of our key, as a phrase that follows the peer's name. */
  static String denial(Trust own) {
    return String.format(
        Locale.ROOT,
        "does not allow the key %s, or has removed it; have it put on the allow-list there",
        own.key());
  }

  @Override
  void failed(Ending ending, String reason) {
    purpose.failed(
        objection == null ? ending : Ending.INCOMPATIBLE, objection == null ? reason : objection);
  }
}
