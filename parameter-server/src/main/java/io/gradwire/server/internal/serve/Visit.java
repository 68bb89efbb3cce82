package io.gradwire.server.internal.serve;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.internal.wire.Network;
import io.gradwire.server.internal.store.Spool;
import io.gradwire.server.internal.store.Upload;
import io.gradwire.server.internal.wire.Bodies;
import io.gradwire.server.internal.wire.Envelope;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Request;
import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
import io.netty.buffer.ByteBuf;
import java.io.UncheckedIOException;
import java.util.Locale;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The server's end of one client's connection. It holds the request that is arriving or pending, and the reply that is being sent. */
final class Visit implements Connection.Listener {
  private static final Logger LOG = LoggerFactory.getLogger(Visit.class);

  /** Receives a connection's requests and events. */
  interface Host {
    /**
     * Returns the largest body that may follow a request's header.
     * @throws MalformedException if the request is not allowed now
     */
    long maxBody(Visit visit, Request request);

    /** Called when a request has fully arrived. */
    void asked(Visit visit, Request request);

    /** Called when a client of this shard has sent a {@link Request.Confirm}. */
    void confirmed(Shard shard);

    /** Called when the connection has a reply to send. */
    void replying(Visit visit);

    void ended(Visit visit, Ending ending);
  }

  final long id;
  private final Connection connection;
  private final Network network;
  private final Spool spool;
  private final Host host;

  /** The request that opens the tensor, or null until it has arrived. */
  Request.@Nullable Open open;

  /** The opened tensor, or null until the open has succeeded. */
  @Nullable Shard shard;

  /** The serial of the last {@link Request.Confirm}. */
  long confirmed;

  private @Nullable Request request;
  private Upload body = Upload.EMPTY;
  private long received;
  private long sinceNs;
  private @Nullable Delivery delivery;
  private String notice = "";
  private boolean over;

  Visit(long id, Connection connection, Network network, Spool spool, Host host) {
    this.id = id;
    this.connection = connection;
    this.network = network;
    this.spool = spool;
    this.host = host;
    sinceNs = network.nowNs();
  }

  String key() {
    return connection.key();
  }

  int rank() {
    return requireNonNull(open).rank();
  }

  /** The request that has fully arrived and is not answered yet, or null. */
  @Nullable Request waiting() {
    return delivery == null && received == body.size() ? request : null;
  }

  /** Whether no request is arriving, pending or being answered. */
  boolean isIdle() {
    return request == null && delivery == null;
  }

  /** How long the request has been pending, or the connection idle. */
  long ageNs() {
    return network.nowNs() - sinceNs;
  }

  boolean isOver() {
    return over;
  }

  Upload body() {
    return body;
  }

  /** Hands the request's body to the caller, which must close it. */
  Upload takeBody() {
    Upload taken = body;
    body = Upload.EMPTY;
    received = 0;
    return taken;
  }

  @Override
  public void received(Parcel parcel) {
    try (parcel) {
      if (!over) {
        read(parcel.bytes());
      }
    } catch (MalformedException e) {
      LOG.warn(
          "Disconnecting a client at {}, which {}",
          Addresses.format(connection.remoteAddress()),
          e.getMessage());
      refuse(Reply.Status.BROKE, "says that this client " + e.phrase());
    } catch (Spool.FullException e) {
      refuse(Reply.Status.FULL, String.valueOf(e.getMessage()));
    } catch (UncheckedIOException e) {
      // A spill file failed. The client will retry, and reports this notice if it times out.
      LOG.warn("Disconnecting a client, since the server {}", e.getMessage());
      tell(String.valueOf(e.getMessage()));
      connection.close();
      end(Ending.BROKEN);
    }
  }

  private void read(ByteBuf bytes) {
    Fields in = new Fields(bytes);
    if (bytes.isReadable() && bytes.getByte(bytes.readerIndex()) == Envelope.MORE) {
      in.skip(1);
      if (received == body.size()) {
        throw new MalformedException("sent more than its request holds");
      }
    } else {
      Request head = Request.read(in);
      if (head instanceof Request.Confirm confirm) {
        take(confirm, in.i64() != 0 || bytes.isReadable());
        return;
      }
      if (!isIdle()) {
        throw new MalformedException("sent a request before the last was answered");
      }
      if (head instanceof Request.Open asked && !network.trust().allowsRank(key(), asked.rank())) {
        refuse(
            Reply.Status.MISMATCH,
            String.format(
                Locale.ROOT,
                "does not allow the key %s as rank %d; set its RANK, or correct its rank= in the"
                    + " allow-list",
                key(),
                asked.rank()));
        return;
      }
      long size = in.i64();
      long most = host.maxBody(this, head);
      if (size < 0 || size > most) {
        throw new MalformedException(
            String.format(Locale.ROOT, "announced %d bytes where the limit is %d", size, most));
      }
      body = size == 0 ? Upload.EMPTY : spool.open(size);
      request = head;
    }
    int count = bytes.readableBytes();
    if (count > body.size() - received) {
      throw new MalformedException("sent more than its request holds");
    }
    if (count > 0) {
      body.write(received, bytes.nioBuffer());
      received += count;
    }
    if (received == body.size()) {
      sinceNs = network.nowNs();
      notice = "";
      host.asked(this, requireNonNull(request));
    }
  }

  private void take(Request.Confirm confirm, boolean hasBody) {
    if (shard == null || hasBody) {
      throw new MalformedException("sent a confirmation with a body, or before a tensor was open");
    }
    confirmed = confirm.serial();
    host.confirmed(shard);
  }

  void answer(Reply.Answer answer) {
    answer(Delivery.of(answer, ""));
  }

  /** Queues a reply. Nothing is sent before the next {@link #pump}, by which time the changes that it reports are durable. */
  void answer(Delivery reply) {
    takeBody().close();
    request = null;
    delivery = reply;
    host.replying(this);
  }

  /** Sends as much of the reply as the connection accepts, and returns whether nothing is left. */
  boolean pump() {
    if (over || delivery == null) {
      return true;
    }
    boolean done = delivery.pump(connection, network);
    connection.flush();
    if (done) {
      delivery = null;
      sinceNs = network.nowNs();
    }
    return done;
  }

  /** Tells the client what its request is waiting for, unless that has not changed. */
  void tell(String phrase) {
    if (!phrase.equals(notice) && connection.isWritable()) {
      notice = phrase;
      say(new Reply.Enclosure(Reply.Kind.NOTICE, 0), phrase);
    }
  }

  private void say(Reply head, String phrase) {
    new Envelope(head::write, Bodies.of(phrase)).sendNext(connection, network);
    connection.flush();
  }

  /** Sends an error at once, and closes the connection. */
  void refuse(Reply.Status status, String phrase) {
    if (!over) {
      say(Reply.Answer.of(status), phrase);
      connection.close();
      end(Ending.GOODBYE);
    }
  }

  /** Aborts the connection as a network failure would, so that a live client redials. */
  void abort() {
    connection.abort();
    end(Ending.BROKEN);
  }

  @Override
  public void closed(Ending ending, String reason) {
    if (ending == Ending.DROPPED && !over) {
      LOG.warn("A client at {} {}", Addresses.format(connection.remoteAddress()), reason);
    }
    end(ending);
  }

  private void end(Ending ending) {
    if (!over) {
      over = true;
      request = null;
      delivery = null;
      takeBody().close();
      host.ended(this, ending);
    }
  }
}
