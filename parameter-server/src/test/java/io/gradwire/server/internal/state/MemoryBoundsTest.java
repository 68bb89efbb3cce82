package io.gradwire.server.internal.state;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.Frame;
import io.gradwire.server.internal.store.RequestBody;
import io.gradwire.server.internal.store.RequestBodyPool;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Tests that a server's memory does not grow with its versions, clients and pushes. */
class MemoryBoundsTest {
  private static final byte[] NONE = new byte[0];

  @Test
  void theDeltaLogKeepsOnlyWhatFitsAndIsSmallerThanTheValues() {
    DeltaLog fitting = new DeltaLog(3 * (RequestBodyPool.cost(1000) + 200), Long.MAX_VALUE);
    DeltaLog useful = new DeltaLog(Long.MAX_VALUE, 3500);
    for (DeltaLog deltaLog : List.of(fitting, useful)) {
      for (int version = 1; version <= 100; version++) {
        byte[] bytes = new byte[1000];
        bytes[0] = (byte) version;
        deltaLog.add(Frame.of(bytes), NONE);
      }
      assertThat(LongStream.rangeClosed(0, 101).filter(deltaLog::covers))
          .containsExactly(97L, 98L, 99L, 100L);
      assertThat(deltaLog.at(97)).isNull();
      assertThat(deltaLog.at(98).frame().toByteArray()[0]).isEqualTo((byte) 98);
    }
  }

  @Test
  void theClientTableEvictsTheOldestDisconnectedClientAndRecordsThat() {
    ClientTable clientTable = new ClientTable(2);
    for (long id = 0; id < 5; id++) {
      ClientRecord row = clientTable.getOrCreate(id, 0);
      row.version = 10 * id;
      row.connected = id == 1;
      clientTable.setStatus(
          row, id == 0 ? ClientRecord.MemberStatus.ACTIVE : ClientRecord.MemberStatus.NON_MEMBER);
    }
    assertThat(LongStream.range(0, 5).filter(id -> clientTable.find(id) != null))
        .containsExactly(0L, 1L, 4L);
    assertThat(clientTable.mayHaveEvicted(3, 29)).isTrue();
    assertThat(clientTable.mayHaveEvicted(3, 31)).isFalse();
    assertThat(clientTable.mayHaveEvicted(4, 29)).isFalse();
  }

  @Test
  void pushesBeyondTheBufferWaitInFilesThatLeaveNothing(@TempDir Path folder) {
    RequestBodyPool small = new RequestBodyPool(0, 150_000, folder);
    RequestBody held = small.allocate(100_000);
    assertThatThrownBy(() -> small.allocate(100_000))
        .isInstanceOf(RequestBodyPool.FullException.class)
        .hasMessageContainingAll("limit of 150000", "--buffer-bytes");
    held.close();
    small.allocate(100_000).close();

    RequestBodyPool bodyPool = new RequestBodyPool(250_000, Long.MAX_VALUE, folder);
    for (int turn = 0; turn < 3; turn++) {
      List<RequestBody> bodies =
          IntStream.range(0, 5).mapToObj(i -> bodyPool.allocate(100_000)).toList();
      assertThat(bodies).filteredOn(RequestBody.InMemory.class::isInstance).hasSize(2);
      bodies.forEach(RequestBody::close);
    }
    assertThat(folder).isEmptyDirectory();
  }
}
