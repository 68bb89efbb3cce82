package io.gradwire.internal.membership;

import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufUtil;
import io.netty.buffer.Unpooled;
import java.util.List;

/** The messages between a worker and the coordinator: a type byte, then the fields in order. */
sealed interface Control {
  /** A worker applies. It is the greeting of its connection. */
  record Join(int size, Applicant applicant) implements Control {}

  /** The group is not complete. {@code trouble} describes a worker that was turned away, if any. */
  record Waiting(List<Integer> absent, String trouble) implements Control {}

  record Welcome(Roster roster) implements Control {}

  /** This worker, or the whole group, is set up wrongly. */
  record Refusal(String reason) implements Control {}

  /** An earlier group still holds the port; apply again. */
  record Busy() implements Control {}

  /** A member of the view has gone. */
  record Left(int rank) implements Control {}

  default byte[] encode() {
    ByteBuf out = Unpooled.buffer();
    if (this instanceof Join join) {
      join.applicant.write(out.writeByte(1).writeIntLE(join.size));
    } else if (this instanceof Waiting waiting) {
      out.writeByte(2).writeIntLE(waiting.absent.size());
      waiting.absent.forEach(out::writeIntLE);
      Fields.writeText(out, waiting.trouble);
    } else if (this instanceof Welcome welcome) {
      out.writeByte(3)
          .writeIntLE(welcome.roster.view())
          .writeIntLE(welcome.roster.members().size());
      welcome.roster.members().forEach(member -> member.write(out));
    } else if (this instanceof Refusal refusal) {
      Fields.writeText(out.writeByte(4), refusal.reason);
    } else if (this instanceof Busy) {
      out.writeByte(5);
    } else if (this instanceof Left left) {
      out.writeByte(6).writeIntLE(left.rank);
    }
    byte[] bytes = ByteBufUtil.getBytes(out);
    out.release();
    return bytes;
  }

  static Control decode(ByteBuf bytes) {
    Fields in = new Fields(bytes);
    return switch (in.u8()) {
      case 1 -> new Join(in.i32(), Applicant.read(in));
      case 2 -> new Waiting(in.list(in::i32), in.text());
      case 3 -> new Welcome(new Roster(in.i32(), in.list(() -> Applicant.read(in))));
      case 4 -> new Refusal(in.text());
      case 5 -> new Busy();
      case 6 -> new Left(in.i32());
      default -> throw new MalformedException("sent an unknown kind of message");
    };
  }
}
