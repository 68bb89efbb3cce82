package io.gradwire.server.internal.state;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.Frame;
import io.gradwire.server.internal.store.Spool;
import io.gradwire.server.internal.store.Upload;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Tests that a server's memory does not grow with its versions, clients and pushes. */
class BoundsTest {
  private static final byte[] NONE = new byte[0];

  @Test
  void historyKeepsOnlyWhatFitsAndIsSmallerThanTheValues() {
    History fitting = new History(3 * (Spool.cost(1000) + 200), Long.MAX_VALUE);
    History useful = new History(Long.MAX_VALUE, 3500);
    for (History history : List.of(fitting, useful)) {
      for (int version = 1; version <= 100; version++) {
        byte[] bytes = new byte[1000];
        bytes[0] = (byte) version;
        history.add(Frame.of(bytes), NONE);
      }
      assertThat(LongStream.rangeClosed(0, 101).filter(history::covers))
          .containsExactly(97L, 98L, 99L, 100L);
      assertThat(history.at(97)).isNull();
      assertThat(history.at(98).frame().toByteArray()[0]).isEqualTo((byte) 98);
    }
  }

  @Test
  void theRollForgetsTheOldestVanishedClientAndKnowsThatItHas() {
    Roll roll = new Roll(2);
    for (long id = 0; id < 5; id++) {
      Row row = roll.rowOf(id, 0);
      row.version = 10 * id;
      row.present = id == 1;
      roll.stand(row, id == 0 ? Row.Standing.AT_WORK : Row.Standing.OUT);
    }
    assertThat(LongStream.range(0, 5).filter(id -> roll.find(id) != null))
        .containsExactly(0L, 1L, 4L);
    assertThat(roll.mayHaveForgotten(3, 29)).isTrue();
    assertThat(roll.mayHaveForgotten(3, 31)).isFalse();
    assertThat(roll.mayHaveForgotten(4, 29)).isFalse();
  }

  @Test
  void pushesBeyondTheBufferWaitInFilesThatLeaveNothing(@TempDir Path folder) {
    Spool small = new Spool(0, 150_000, folder);
    Upload held = small.open(100_000);
    assertThatThrownBy(() -> small.open(100_000))
        .isInstanceOf(Spool.FullException.class)
        .hasMessageContainingAll("limit of 150000", "--buffer-bytes");
    held.close();
    small.open(100_000).close();

    Spool spool = new Spool(250_000, Long.MAX_VALUE, folder);
    for (int turn = 0; turn < 3; turn++) {
      List<Upload> uploads = IntStream.range(0, 5).mapToObj(i -> spool.open(100_000)).toList();
      assertThat(uploads).filteredOn(Upload.InMemory.class::isInstance).hasSize(2);
      uploads.forEach(Upload::close);
    }
    assertThat(folder).isEmptyDirectory();
  }
}
