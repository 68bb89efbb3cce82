package io.gradwire.internal.membership;

import io.gradwire.internal.settings.Crossing;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;
import java.util.BitSet;
import java.util.List;

/** Encodes and decodes {@link Control} messages. */
final class ControlCode {
  private ControlCode() {}

  private static ByteBuf type(ByteBuf out, int type) {
    return out.writeByte(Control.FIRST_TYPE + type);
  }

  @SuppressWarnings("EnumOrdinal")
  static void write(Control message, ByteBuf out) {
    if (message instanceof Control.Join join) {
      if (join.terms().isSubgroup()) {
        join.terms().writeSubgroup(type(out, 12).writeLongLE(join.predecessor()));
      } else {
        join.terms().write(type(out, 0));
      }
      join.applicant().write(out);
      out.writeBoolean(join.returning()).writeIntLE(join.view()).writeBoolean(join.founder());
      out.writeLongLE(join.peerTimeoutNs()).writeLongLE(join.joinTimeoutNs());
    } else if (message instanceof Control.Preface) {
      type(out, 11);
    } else if (message instanceof Control.Waiting waiting) {
      ranks(type(out, 1), waiting.absent());
      Fields.writeText(out, waiting.trouble());
    } else if (message instanceof Control.View view) {
      view.roster().write(type(out, 2));
      lobby(out, view.lobby());
    } else if (message instanceof Control.Lobby lobby) {
      lobby(type(out, 3), lobby);
    } else if (message instanceof Control.Answer answer) {
      Fields.writeText(type(out, 4).writeByte(answer.verdict().ordinal()), answer.reason());
    } else if (message instanceof Control.Links links) {
      type(out, 5).writeIntLE(links.view());
      List.of(links.gone(), links.lost(), links.shaky()).forEach(list -> ranks(out, list));
    } else if (message instanceof Control.Progress progress) {
      progress(type(out, 6), progress);
    } else if (message instanceof Control.Enter) {
      type(out, 7);
    } else if (message instanceof Control.Leave leave) {
      leader(type(out, 8).writeBoolean(leave.lingers()), leave.leader());
    } else if (message instanceof Control.Query) {
      type(out, 9);
    } else if (message instanceof Control.Status status) {
      Fields.writeText(type(out, 10), status.job());
      out.writeIntLE(status.size()).writeIntLE(status.minMembers()).writeIntLE(status.view());
      leader(out, status.leader());
      Fields.writeList(
          out,
          status.rows(),
          row -> {
            row.worker().write(out);
            Fields.writeText(out, row.state());
            progress(out, row.progress());
          });
    }
  }

  static Control read(Fields in) {
    return switch (in.u8() - Control.FIRST_TYPE) {
      case 0 -> join(0, Terms.read(in), in);
      case 1 -> new Control.Waiting(in.list(in::i32), in.text());
      case 2 -> new Control.View(Roster.read(in), lobby(in));
      case 3 -> lobby(in);
      case 4 -> new Control.Answer(in.oneOf(Control.Verdict.values()), in.text());
      case 5 -> new Control.Links(in.i32(), in.list(in::i32), in.list(in::i32), in.list(in::i32));
      case 6 -> progress(in);
      case 7 -> new Control.Enter();
      case 8 -> new Control.Leave(in.flag(), leader(in));
      case 9 -> new Control.Query();
      case 10 ->
          new Control.Status(
              in.text(),
              in.i32(),
              in.i32(),
              in.i32(),
              leader(in),
              in.list(() -> new Control.Row(Applicant.read(in), in.text(), progress(in))));
      case 11 -> new Control.Preface();
      case 12 -> join(in.i64(), Terms.readSubgroup(in), in);
      default -> throw new MalformedException("sent an unknown kind of message");
    };
  }

  private static Control.Join join(long predecessor, Terms terms, Fields in) {
    Applicant applicant = Applicant.read(in);
    if (terms.isSubgroup() && (applicant.rank() < 0 || applicant.rank() >= terms.size())) {
      throw new MalformedException("sent a rank beyond its group");
    }
    return new Control.Join(
        terms, applicant, in.flag(), in.i32(), in.flag(), in.i64(), in.i64(), predecessor);
  }

  private static void ranks(ByteBuf out, List<Integer> ranks) {
    Fields.writeList(out, ranks, out::writeIntLE);
  }

  private static void lobby(ByteBuf out, Control.Lobby lobby) {
    Fields.writeList(out, lobby.visitors(), visitor -> visitor.write(out));
    ranks(out, lobby.absent());
    ranks(out, lobby.barred());
  }

  private static Control.Lobby lobby(Fields in) {
    return new Control.Lobby(in.list(() -> Applicant.read(in)), in.list(in::i32), in.list(in::i32));
  }

  private static void progress(ByteBuf out, Control.Progress progress) {
    out.writeLongLE(progress.round()).writeLongLE(progress.bytesSent());
    out.writeLongLE(progress.bytesReceived()).writeLongLE(progress.roundTripNs());
    Fields.writeList(
        out,
        progress.paths(),
        path -> {
          BitSet ranks = new BitSet();
          path.ranks().forEach(ranks::set);
          Fields.writeText(out, path.relay());
          Fields.writeBytes(out, ranks.toByteArray());
        });
    leader(out, progress.leader());
  }

  private static void leader(ByteBuf out, Control.Leader leader) {
    out.writeLongLE(leader.round())
        .writeIntLE(leader.rank())
        .writeBoolean(leader.finishedJob())
        .writeBoolean(leader.skippedExport());
  }

  private static Control.Leader leader(Fields in) {
    return new Control.Leader(in.i64(), in.i32(), in.flag(), in.flag());
  }

  private static Control.Progress progress(Fields in) {
    return new Control.Progress(in.i64(), in.i64(), in.i64(), in.i64(), paths(in), leader(in));
  }

  private static List<Control.Path> paths(Fields in) {
    List<Control.Path> paths =
        in.list(
            () ->
                new Control.Path(
                    in.text(),
                    BitSet.valueOf(in.bytes()).get(0, Settings.MAX_SIZE).stream()
                        .boxed()
                        .toList()));
    if (paths.size() > Crossing.MAX_RELAYS + 1
        || paths.stream().anyMatch(path -> path.relay().length() > Endpoint.MAX_CHARS)) {
      throw new MalformedException("sent impossible paths");
    }
    return paths;
  }
}
