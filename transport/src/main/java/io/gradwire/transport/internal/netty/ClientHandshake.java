package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.PeerRole;
import io.gradwire.transport.internal.trust.TrustConfig;
import io.netty.buffer.ByteBuf;
import io.netty.channel.ChannelHandlerContext;
import java.io.IOException;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * The dialling side of a handshake. It sends no hello to a peer whose key is not the expected one.
 */
final class ClientHandshake extends HandshakeHandler {
  /** Turns the socket into a new connection or into a stripe. */
  interface Callback {
    /** Returns the preamble and the first frame. */
    ByteBuf firstFrame();

    /**
     * Handles the peer's reply, and replaces the handshake handler with the socket's next handler.
     */
    void onReply(HandshakeHandler handshake, SocketFrameType type, ByteBuf body) throws IOException;

    void onFailure(CloseReason closeReason, String reason);
  }

  /** How long a rejected peer gets to check our key, so that its log names this process too. */
  private static final long REJECTION_DELAY_MS = 500;

  private final ExpectedPeer expectedPeer;
  private final Callback callback;
  private final TrustConfig trust;
  private @Nullable String rejectionReason;
  private long rejectedAtMs;

  ClientHandshake(
      TransportContext transport,
      MeteredSocket socket,
      ExpectedPeer expectedPeer,
      Callback callback) {
    super(transport, socket, transport.settings.peerTimeout());
    this.expectedPeer = expectedPeer;
    this.callback = callback;
    trust = transport.settings.trust();
  }

  void start() {
    if (trust.identity() == null) {
      onAuthenticated();
    } else {
      startTls(true);
    }
  }

  @Override
  void onAuthenticated() {
    String key = socket.peer().key();
    if (expectedPeer.role() == PeerRole.WORKER
        ? key.equals(expectedPeer.key())
        : trust.allows(key, expectedPeer.role())) {
      send(callback.firstFrame());
      setReading(true);
    } else {
      rejectedAtMs = waitedMs();
      rejectionReason =
          expectedPeer.role() == PeerRole.WORKER
              ? "is not at that address, where another key answers; check its GRADWIRE_ADVERTISE"
              : trust.describeRejection(socket.peer(), expectedPeer.role());
    }
  }

  @Override
  public void channelRead(ChannelHandlerContext context, Object message) {
    super.channelRead(context, message);
    if (rejectionReason != null) {
      fail(CloseReason.INCOMPATIBLE, rejectionReason);
    }
  }

  @Override
  void tick(long tickMs) {
    super.tick(tickMs);
    if (rejectionReason != null && waitedMs() - rejectedAtMs > REJECTION_DELAY_MS) {
      fail(CloseReason.INCOMPATIBLE, rejectionReason);
    }
  }

  @Override
  public void onVersion(int version) throws IOException {
    if (version != Hello.VERSION) {
      throw new IncompatiblePeerException(Hello.describeVersionMismatch(version, PeerRole.WORKER));
    }
  }

  @Override
  void onFirstFrame(SocketFrameType type, ByteBuf body) throws IOException {
    if (type != SocketFrameType.REFUSAL) {
      callback.onReply(this, type, body);
    } else if (trust.identity() == null) {
      fail(
          CloseReason.INCOMPATIBLE,
          "admits only those with its secret or an allowed key; set GRADWIRE_SECRET, or"
              + " GRADWIRE_KEY_FILE and GRADWIRE_ALLOW_FILE");
    } else {
      fail(CloseReason.DENIED, describeDenial(trust));
    }
  }

  /** Describes the peer's rejection of our key, as a phrase that follows the peer's name. */
  static String describeDenial(TrustConfig trust) {
    return String.format(
        Locale.ROOT,
        "does not allow the key %s, or has removed it; have it put on the allow-list there",
        trust.key());
  }

  @Override
  void onFailure(CloseReason closeReason, String reason) {
    callback.onFailure(
        rejectionReason == null ? closeReason : CloseReason.INCOMPATIBLE,
        rejectionReason == null ? reason : rejectionReason);
  }
}
