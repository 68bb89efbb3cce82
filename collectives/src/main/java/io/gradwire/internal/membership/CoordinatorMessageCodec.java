package io.gradwire.internal.membership;

import io.gradwire.internal.membership.CoordinatorMessage.WorkerState;
import io.gradwire.internal.settings.ConnectionSettings;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.BitSet;
import java.util.List;

/**
 * Encodes and decodes {@link CoordinatorMessage} messages.
 *
 * <p>The first byte is the type, and {@link WireReader} describes the fields' formats.
 *
 * <pre>
 * 64 Join           | size u32 | minMembers u32 | join |
 * 65 Waiting        | absent ranks | lastRejection text |
 * 66 ViewUpdate     | number u32 | list of member | waiting list |
 * 67 WaitingList    | waiting list |
 * 68 Reply          | decision enum | reason text |
 * 69 LinkReport     | view u32 | gone ranks | lost ranks | unstable ranks |
 * 70 Progress       | progress |
 * 71 ReadyToJoin
 * 72 Leave          | handsOver bool | leader |
 * 73 StatusRequest
 * 74 Status         | job text | size u32 | minMembers u32 | view u32 | leader |
 *                   | list of: member, state enum, progress |
 * 75 SubgroupHello
 * 76 Join, for a    | predecessor u64 | path text | ranks | minMembers u32 | join |
 *    sub-group
 *
 * ranks:        | list of u32 |
 * member:       | rank i32 | incarnation u64 | port u32 | host text | site text | key text |
 * join:         | member | reconnecting bool | view u32 | mayFormGroup bool |
 *               | peerTimeoutNs u64 | joinTimeoutNs u64 |
 * waiting list: | list of member | absent ranks | revoked ranks |
 * leader:       | round i64 | rank i32 | finishedJob bool | skippedExport bool |
 * progress:     | round u64 | bytesSent u64 | bytesReceived u64 | roundTripNs u64 |
 *               | list of: relay text, bytes with a bit for each rank | leader |
 * </pre>
 */
final class CoordinatorMessageCodec {
  private CoordinatorMessageCodec() {}

  private static ByteBuf writeType(ByteBuf out, int type) {
    return out.writeByte(CoordinatorMessage.FIRST_TYPE + type);
  }

  @SuppressWarnings("EnumOrdinal")
  static void write(CoordinatorMessage message, ByteBuf out) {
    if (message instanceof CoordinatorMessage.Join join) {
      if (join.groupConfig().isSubgroup()) {
        join.groupConfig().writeSubgroup(writeType(out, 12).writeLongLE(join.predecessor()));
      } else {
        join.groupConfig().write(writeType(out, 0));
      }
      join.memberInfo().write(out);
      out.writeBoolean(join.reconnecting())
          .writeIntLE(join.view())
          .writeBoolean(join.mayFormGroup());
      out.writeLongLE(join.peerTimeoutNs()).writeLongLE(join.joinTimeoutNs());
    } else if (message instanceof CoordinatorMessage.SubgroupHello) {
      writeType(out, 11);
    } else if (message instanceof CoordinatorMessage.Waiting waiting) {
      writeRanks(writeType(out, 1), waiting.absent());
      WireReader.writeText(out, waiting.lastRejection());
    } else if (message instanceof CoordinatorMessage.ViewUpdate view) {
      view.membershipView().write(writeType(out, 2));
      waitingList(out, view.waitingList());
    } else if (message instanceof CoordinatorMessage.WaitingList waitingList) {
      waitingList(writeType(out, 3), waitingList);
    } else if (message instanceof CoordinatorMessage.Reply reply) {
      WireReader.writeText(writeType(out, 4).writeByte(reply.decision().ordinal()), reply.reason());
    } else if (message instanceof CoordinatorMessage.LinkReport linkReport) {
      writeType(out, 5).writeIntLE(linkReport.view());
      List.of(linkReport.gone(), linkReport.lost(), linkReport.unstable())
          .forEach(list -> writeRanks(out, list));
    } else if (message instanceof CoordinatorMessage.Progress progress) {
      progress(writeType(out, 6), progress);
    } else if (message instanceof CoordinatorMessage.ReadyToJoin) {
      writeType(out, 7);
    } else if (message instanceof CoordinatorMessage.Leave leave) {
      leader(writeType(out, 8).writeBoolean(leave.handsOver()), leave.leader());
    } else if (message instanceof CoordinatorMessage.StatusRequest) {
      writeType(out, 9);
    } else if (message instanceof CoordinatorMessage.Status status) {
      WireReader.writeText(writeType(out, 10), status.job());
      out.writeIntLE(status.size()).writeIntLE(status.minMembers()).writeIntLE(status.view());
      leader(out, status.leader());
      WireReader.writeList(
          out,
          status.workerStatus(),
          workerStatus -> {
            workerStatus.worker().write(out);
            out.writeByte(List.of(WorkerState.values()).indexOf(workerStatus.state()));
            progress(out, workerStatus.progress());
          });
    }
  }

  static CoordinatorMessage read(WireReader in) {
    return switch (in.readU8() - CoordinatorMessage.FIRST_TYPE) {
      case 0 -> readJoin(0, GroupConfig.read(in), in);
      case 1 -> new CoordinatorMessage.Waiting(in.readList(in::readInt), in.readText());
      case 2 -> new CoordinatorMessage.ViewUpdate(MembershipView.read(in), waitingList(in));
      case 3 -> waitingList(in);
      case 4 ->
          new CoordinatorMessage.Reply(
              in.readOrdinal(CoordinatorMessage.Decision.values()), in.readText());
      case 5 ->
          new CoordinatorMessage.LinkReport(
              in.readInt(),
              in.readList(in::readInt),
              in.readList(in::readInt),
              in.readList(in::readInt));
      case 6 -> progress(in);
      case 7 -> new CoordinatorMessage.ReadyToJoin();
      case 8 -> new CoordinatorMessage.Leave(in.readBoolean(), leader(in));
      case 9 -> new CoordinatorMessage.StatusRequest();
      case 10 ->
          new CoordinatorMessage.Status(
              in.readText(),
              in.readInt(),
              in.readInt(),
              in.readInt(),
              leader(in),
              in.readList(
                  () ->
                      new CoordinatorMessage.WorkerStatus(
                          MemberInfo.read(in),
                          in.readOrdinal(WorkerState.values()),
                          progress(in))));
      case 11 -> new CoordinatorMessage.SubgroupHello();
      case 12 -> readJoin(in.readLong(), GroupConfig.readSubgroup(in), in);
      default -> throw new MalformedMessageException("sent an unknown kind of message");
    };
  }

  private static CoordinatorMessage.Join readJoin(
      long predecessor, GroupConfig groupConfig, WireReader in) {
    MemberInfo memberInfo = MemberInfo.read(in);
    if (groupConfig.isSubgroup()
        && (memberInfo.rank() < 0 || memberInfo.rank() >= groupConfig.size())) {
      throw new MalformedMessageException("sent a rank beyond its group");
    }
    return new CoordinatorMessage.Join(
        groupConfig,
        memberInfo,
        in.readBoolean(),
        in.readInt(),
        in.readBoolean(),
        in.readLong(),
        in.readLong(),
        predecessor);
  }

  private static void writeRanks(ByteBuf out, List<Integer> ranks) {
    WireReader.writeList(out, ranks, out::writeIntLE);
  }

  private static void waitingList(ByteBuf out, CoordinatorMessage.WaitingList waitingList) {
    WireReader.writeList(out, waitingList.nonMembers(), nonMember -> nonMember.write(out));
    writeRanks(out, waitingList.absent());
    writeRanks(out, waitingList.revoked());
  }

  private static CoordinatorMessage.WaitingList waitingList(WireReader in) {
    return new CoordinatorMessage.WaitingList(
        in.readList(() -> MemberInfo.read(in)), in.readList(in::readInt), in.readList(in::readInt));
  }

  private static void progress(ByteBuf out, CoordinatorMessage.Progress progress) {
    out.writeLongLE(progress.round()).writeLongLE(progress.bytesSent());
    out.writeLongLE(progress.bytesReceived()).writeLongLE(progress.roundTripNs());
    WireReader.writeList(
        out,
        progress.paths(),
        path -> {
          BitSet ranks = new BitSet();
          path.ranks().forEach(ranks::set);
          WireReader.writeText(out, path.relay());
          WireReader.writeBytes(out, ranks.toByteArray());
        });
    leader(out, progress.leader());
  }

  private static void leader(ByteBuf out, CoordinatorMessage.LeaderReport leader) {
    out.writeLongLE(leader.round())
        .writeIntLE(leader.rank())
        .writeBoolean(leader.finishedJob())
        .writeBoolean(leader.skippedExport());
  }

  private static CoordinatorMessage.LeaderReport leader(WireReader in) {
    return new CoordinatorMessage.LeaderReport(
        in.readLong(), in.readInt(), in.readBoolean(), in.readBoolean());
  }

  private static CoordinatorMessage.Progress progress(WireReader in) {
    return new CoordinatorMessage.Progress(
        in.readLong(), in.readLong(), in.readLong(), in.readLong(), readPaths(in), leader(in));
  }

  private static List<CoordinatorMessage.RelayPath> readPaths(WireReader in) {
    List<CoordinatorMessage.RelayPath> paths =
        in.readList(
            () ->
                new CoordinatorMessage.RelayPath(
                    in.readText(),
                    BitSet.valueOf(in.readBytes()).get(0, WorkerSettings.MAX_SIZE).stream()
                        .boxed()
                        .toList()));
    if (paths.size() > ConnectionSettings.MAX_RELAYS + 1
        || paths.stream().anyMatch(path -> path.relay().length() > HostPort.MAX_CHARS)) {
      throw new MalformedMessageException("sent impossible paths");
    }
    return paths;
  }
}
