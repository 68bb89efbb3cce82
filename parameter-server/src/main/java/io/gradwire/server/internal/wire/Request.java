package io.gradwire.server.internal.wire;

import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.settings.Servers;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.server.internal.terms.Declaration;
import io.gradwire.server.internal.terms.Rule;
import io.netty.buffer.ByteBuf;

/** The header of a message from a client to a server. The server responds with one or more {@link Reply replies}, of which the last is a {@link Reply.Answer}. */
public sealed interface Request {
  void write(ByteBuf out);

  /**
   * Opens a tensor, as the first request on a connection. Its body is the tensor's descriptor, or is empty if the tensor must already exist.
   * @param life distinguishes this tensor from an earlier one with the same name; 0 until the client knows it
   * @param creates whether the server may ask for initial values if it does not have the tensor
   * @param deferNs how long the server should first wait for another client to create the tensor
   * @param seen the newest version that this server has reported to the client
   * @param doubt the version seen before a push that is still unanswered, or {@link Want#NONE}
   */
  record Open(
      String name,
      int index,
      int count,
      int rank,
      long life,
      boolean creates,
      long deferNs,
      long seen,
      long doubt)
      implements Request {
    @Override
    public void write(ByteBuf out) {
      Fields.writeText(out.writeByte(1), name);
      out.writeIntLE(index)
          .writeIntLE(count)
          .writeIntLE(rank)
          .writeLongLE(life)
          .writeBoolean(creates)
          .writeLongLE(deferNs)
          .writeLongLE(seen)
          .writeLongLE(doubt);
    }

    private static Open read(Fields in) {
      Open open =
          new Open(
              in.text(),
              in.i32(),
              in.i32(),
              in.i32(),
              in.i64(),
              in.flag(),
              Codes.atLeast(0, in.i64()),
              in.i64(),
              in.i64());
      Codes.require(
          Declaration.isName(open.name)
              && open.index >= 0
              && open.index < open.count
              && open.count <= Servers.MAX_COUNT
              && open.rank >= 0);
      return open;
    }
  }

  /**
   * Deletes a tensor if it has this ID, so that a repeated or late request cannot delete a later tensor with the same name. It is sent instead of an {@link Open}. The answer has the ID that the server found, or 0.
   * @param life 0 only queries the ID
   */
  record Delete(String name, long life) implements Request {
    @Override
    public void write(ByteBuf out) {
      Fields.writeText(out.writeByte(2), name);
      out.writeLongLE(life);
    }
  }

  /**
   * Sets a new tensor's values or overwrites those of an open one, and clears the server's residual and optimizer state. Its body is fp32, or is empty for zeros.
   * @param updates the value from which the update count continues
   * @param occasion the first server's version when the client decided to overwrite. A server overwrites only for an ID above all earlier ones, so that a repeated or late request undoes no push.
   */
  record Assign(long updates, long occasion) implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(3).writeLongLE(updates).writeLongLE(occasion);
    }
  }

  /**
   * Makes the client a member, which the other members wait for.
   * @param returning whether the client is past the {@linkplain Muster start barrier}
   * @param clock the earliest round that the client may push in
   */
  record Enter(boolean returning, long clock) implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(4).writeBoolean(returning).writeLongLE(clock);
    }
  }

  /** Waits at the start barrier until {@code workers} clients have arrived, or until {@code minWorkers} have and the peer timeout has passed. If there are active members already, the client joins them without waiting. */
  record Muster(int workers, int least) implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(5).writeIntLE(workers).writeIntLE(least);
    }
  }

  /** Ends the client's membership. */
  record Rest() implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(6);
    }
  }

  /** Tells the server that the client has closed the tensor, and that its row can be removed. It gets no answer. */
  record Leave() implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(7);
    }
  }

  /**
   * Pushes an update. Its body is the compressed frame, or is empty if the push does not contribute.
   * @param serial numbers the client's pushes from 1, so that a resent push is applied only once
   * @param clock under sync, the round that the push is for; otherwise the version that it was computed on, plus the client's own updates since
   */
  record Push(long serial, long clock, Offer offer, float rate, Claim claim, Want want)
      implements Request {
    @Override
    public void write(ByteBuf out) {
      offer.write(out.writeByte(8).writeLongLE(serial).writeLongLE(clock));
      claim.write(out.writeFloatLE(rate));
      want.write(out);
    }

    private static Push read(Fields in) {
      Push push =
          new Push(
              Codes.atLeast(1, in.i64()),
              Codes.atLeast(0, in.i64()),
              Offer.read(in),
              Float.intBitsToFloat(in.i32()),
              Claim.read(in),
              Want.read(in));
      Codes.require(Rule.isRate(push.rate) && !(push.claim.meets() && push.offer.contributes()));
      return push;
    }
  }

  /** Pulls the tensor. A member under sync is answered once the rounds before {@code clock} have completed, and skips those that it has not pushed in. */
  record Pull(long clock, Want want) implements Request {
    @Override
    public void write(ByteBuf out) {
      want.write(out.writeByte(9).writeLongLE(clock));
    }
  }

  /**
   * Stores its body as a blob that other clients can {@linkplain Get fetch}.
   * @param version the tensor's version when the blob was made
   * @param snapshot whether the blob is the snapshot that a joiner needs
   */
  record Put(long version, boolean snapshot) implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(10).writeLongLE(version).writeBoolean(snapshot);
    }
  }

  /**
   * Fetches the blob that a member has stored.
   * @param version the blob's version, or {@link Want#NONE} to have the server ask a member for a snapshot
   * @param holds whether the rounds must wait for this client from that snapshot on
   */
  record Get(long version, boolean holds) implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(11).writeLongLE(version).writeBoolean(holds);
    }
  }

  /** Under ssp, tells the first server that the other servers have applied the client's pushes up to this serial. It gets no answer, and may be sent while another request is pending. */
  record Confirm(long serial) implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(12).writeLongLE(serial);
    }
  }

  /** Fetches the residual of the server's pull codec, as a blob. */
  record SaveResidual() implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(13);
    }
  }

  /**
   * Replaces the residual of the server's pull codec with the request's body.
   * @param version the only version at which the request takes effect, so that a late request undoes no round
   */
  record RestoreResidual(long version) implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(14).writeLongLE(version);
    }
  }

  /**
   * Has the first server refuse all clients that the tensor has now, with a mismatch.
   *
   * @param updates it does so only if the tensor has fewer than these at its next push
   * @param reason is cut to {@link #MAX_REASON_CHARS}
   */
  record Abort(long updates, String reason) implements Request {
    /** They fit in an answer's phrase. */
    private static final int MAX_REASON_CHARS = 2000;

    public Abort {
      reason = Fields.printable(reason.substring(0, Math.min(reason.length(), MAX_REASON_CHARS)));
    }

    @Override
    public void write(ByteBuf out) {
      Fields.writeText(out.writeByte(15).writeLongLE(updates), reason);
    }
  }

  static Request read(Fields in) {
    return switch (in.u8()) {
      case 1 -> Open.read(in);
      case 2 -> new Delete(in.text(), in.i64());
      case 3 -> new Assign(Codes.atLeast(0, in.i64()), Codes.atLeast(0, in.i64()));
      case 4 -> new Enter(in.flag(), Codes.atLeast(0, in.i64()));
      case 5 -> new Muster(in.i32(), in.i32());
      case 6 -> new Rest();
      case 7 -> new Leave();
      case 8 -> Push.read(in);
      case 9 -> new Pull(Codes.atLeast(0, in.i64()), Want.read(in));
      case 10 -> new Put(Codes.atLeast(0, in.i64()), in.flag());
      case 11 -> new Get(Codes.atLeast(Want.NONE, in.i64()), in.flag());
      case 12 -> new Confirm(Codes.atLeast(1, in.i64()));
      case 13 -> new SaveResidual();
      case 14 -> new RestoreResidual(Codes.atLeast(0, in.i64()));
      case 15 -> new Abort(in.i64(), in.text());
      default -> throw new MalformedException("sent an unknown request");
    };
  }
}
