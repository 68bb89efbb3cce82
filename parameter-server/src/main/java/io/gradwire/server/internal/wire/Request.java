package io.gradwire.server.internal.wire;

import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.settings.Servers;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.server.internal.terms.Declaration;
import io.gradwire.server.internal.terms.Rule;
import io.netty.buffer.ByteBuf;

/**
 * The head of a client's message. Each is answered by some {@link Reply replies}, of which the last
 * is an {@link Reply.Answer}.
 */
public sealed interface Request {
  void write(ByteBuf out);

  /**
   * The first on each connection. Its body is the declaration, or empty for a tensor that must
   * exist.
   *
   * @param life tells this tensor from an earlier one of its name; 0 while the client knows none
   * @param creates whether the server may ask for values, if it lacks the tensor
   * @param deferNs how long the server should wait for another client's values first
   * @param seen the newest version that this server has told the client of
   * @param doubt the same from before a push that may or may not have been applied, or {@link
   *     Want#NONE}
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
   * Comes in place of an {@link Open}, and removes a tensor if it has this life. So a request that
   * is repeated or late spares a later tensor of that name. The answer has the life that the server
   * found, or 0.
   *
   * @param life 0 only asks
   */
  record Delete(String name, long life) implements Request {
    @Override
    public void write(ByteBuf out) {
      Fields.writeText(out.writeByte(2), name);
      out.writeLongLE(life);
    }
  }

  /**
   * Gives a new tensor its values, or overwrites those of an open one, and forgets the server's
   * residual and optimizer state. Its body is fp32, or empty for zeros.
   *
   * @param updates what the count of updates goes on from
   * @param occasion the first server's version when the client decided to overwrite. A server does
   *     so once for an occasion, and never for an earlier one, so that a request which is repeated
   *     or late undoes no push.
   */
  record Assign(long updates, long occasion) implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(3).writeLongLE(updates).writeLongLE(occasion);
    }
  }

  /**
   * Makes the client a member, which the others wait for.
   *
   * @param returning whether it has been through a {@link Muster}
   * @param clock the earliest round that it may push in
   */
  record Enter(boolean returning, long clock) implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(4).writeBoolean(returning).writeLongLE(clock);
    }
  }

  /**
   * Waits, unless members are at work already, until so many have come, or the least of them and
   * the peer timeout has passed.
   */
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

  /** The client will never push again, and can be forgotten. It gets no answer. */
  record Leave() implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(7);
    }
  }

  /**
   * Its body is a frame, if the offer contributes.
   *
   * @param serial counts the client's pushes from 1, so that one which is sent again is applied
   *     once
   * @param clock under sync the round that it is for, and otherwise the version that it was
   *     computed on, with the client's own later updates counted in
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

  /**
   * A member under sync is answered once the rounds before its clock have closed, and skips those
   * that it has not pushed in.
   */
  record Pull(long clock, Want want) implements Request {
    @Override
    public void write(ByteBuf out) {
      want.write(out.writeByte(9).writeLongLE(clock));
    }
  }

  /**
   * Leaves its body for other clients to {@link Get}.
   *
   * @param version when it was made
   * @param snapshot whether it is the state that a joiner needs
   */
  record Put(long version, boolean snapshot) implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(10).writeLongLE(version).writeBoolean(snapshot);
    }
  }

  /**
   * Asks for what a member has put.
   *
   * @param version that of the handout, or {@link Want#NONE} to have a member asked for a snapshot
   * @param holds whether the rounds are to wait for this client from that snapshot on
   */
  record Get(long version, boolean holds) implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(11).writeLongLE(version).writeBoolean(holds);
    }
  }

  /**
   * Tells the first server under ssp that the others have applied the client's pushes up to this
   * one. It gets no answer, and may follow a request that is still waiting for its own.
   */
  record Confirm(long serial) implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(12).writeLongLE(serial);
    }
  }

  /** Asks for what the pulls' codec has yet to send of the rounds' means, as a handout. */
  record SaveResidual() implements Request {
    @Override
    public void write(ByteBuf out) {
      out.writeByte(13);
    }
  }

  /**
   * Replaces that by its body.
   *
   * @param version the only one at which it takes effect, so that a late request undoes no round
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
