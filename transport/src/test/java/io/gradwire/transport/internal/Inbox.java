package io.gradwire.transport.internal;

import io.gradwire.transport.internal.trust.Party;
import io.gradwire.transport.internal.trust.Role;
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
final class Inbox implements Connection.Listener, Transport.Acceptor {
  final BlockingQueue<Parcel> parcels = new LinkedBlockingQueue<>();
  final Semaphore arrivals = new Semaphore(0);
  final Semaphore inquiries = new Semaphore(0);
  final Semaphore room = new Semaphore(0);
  final CompletableFuture<String> closed = new CompletableFuture<>();
  final CompletableFuture<String> refusal = new CompletableFuture<>();
  final CompletableFuture<Connection> connection = new CompletableFuture<>();
  final CompletableFuture<Ending> ending = new CompletableFuture<>();
  final BlockingQueue<Boolean> stalls = new LinkedBlockingQueue<>();
  final Set<String> expected = ConcurrentHashMap.newKeySet();
  volatile Role role = Role.COORDINATOR;
  volatile boolean wasStranger;
  volatile byte[] greeting = {};

  Connection dial(Transport from, InetSocketAddress to, byte... words) throws Exception {
    from.dial(to, Party.COORDINATOR, words, this);
    return connection.get();
  }

  @Override
  public Role role() {
    return role;
  }

  @Override
  public boolean expects(String key) {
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
  public Connection.Listener accepted(Connection accepted, byte[] words) {
    greeting = words;
    arrivals.release();
    connection.complete(accepted);
    return this;
  }

  @Override
  public void refused(String reason) {
    refusal.complete(reason);
  }

  @Override
  public void barred(String reason) {
    wasStranger = true;
    refused(reason);
  }

  @Override
  public void received(Parcel parcel) {
    parcels.add(parcel);
  }

  @Override
  public void writable() {
    room.release();
  }

  @Override
  public void closed(Ending how, String reason) {
    ending.complete(how);
    connection.completeExceptionally(new IOException(reason));
    closed.complete(reason);
  }

  byte[] take() throws InterruptedException {
    try (Parcel parcel = parcels.take()) {
      return ByteBufUtil.getBytes(parcel.bytes());
    }
  }
}
