package io.gradwire.transport.internal;

import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.gradwire.transport.internal.trust.PeerRole;
import io.netty.buffer.ByteBufUtil;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;

/** Records a connection's events, so that a test's thread can wait for them. */
final class RecordingListener implements Connection.Listener, Transport.Acceptor {
  final BlockingQueue<InboundMessage> messages = new LinkedBlockingQueue<>();
  final Semaphore arrivals = new Semaphore(0);
  final Semaphore inquiries = new Semaphore(0);
  final Semaphore room = new Semaphore(0);
  final CompletableFuture<String> closed = new CompletableFuture<>();
  final CompletableFuture<String> refusal = new CompletableFuture<>();
  final CompletableFuture<Connection> connection = new CompletableFuture<>();
  final CompletableFuture<CloseReason> closeReason = new CompletableFuture<>();
  final BlockingQueue<Boolean> stalls = new LinkedBlockingQueue<>();
  final Set<String> expected = ConcurrentHashMap.newKeySet();
  volatile PeerRole role = PeerRole.COORDINATOR;
  volatile boolean wasStranger;
  volatile byte[] hello = {};

  Connection dial(Transport from, InetSocketAddress to, byte... helloPayload) throws Exception {
    from.dial(to, ExpectedPeer.COORDINATOR, helloPayload, this);
    return connection.get();
  }

  @Override
  public PeerRole role() {
    return role;
  }

  @Override
  public boolean isKnownKey(String key) {
    inquiries.release();
    return expected.contains(key);
  }

  @Override
  public void opened(Connection dialled) {
    connection.complete(dialled);
  }

  @Override
  public void stalled(boolean silent) {
    stalls.add(silent);
  }

  @Override
  public Connection.Listener accepted(Connection accepted, byte[] helloPayload) {
    hello = helloPayload;
    arrivals.release();
    connection.complete(accepted);
    return this;
  }

  @Override
  public void refused(String reason) {
    refusal.complete(reason);
  }

  @Override
  public void unauthorized(String reason) {
    wasStranger = true;
    refused(reason);
  }

  @Override
  public void received(InboundMessage message) {
    messages.add(message);
  }

  @Override
  public void writable() {
    room.release();
  }

  @Override
  public void closed(CloseReason closedBecause, String reason) {
    closeReason.complete(closedBecause);
    connection.completeExceptionally(new IOException(reason));
    closed.complete(reason);
  }

  byte[] take() throws InterruptedException {
    try (InboundMessage message = messages.take()) {
      return ByteBufUtil.getBytes(message.bytes());
    }
  }
}
