package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.compress.Tensor;
import io.gradwire.transport.internal.trust.KeyFile;
import io.gradwire.transport.internal.trust.KeyIdentity;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * Workers with their own keys. Only rank 0, which runs the coordinator, lists all the keys. The
 * timeouts are an hour, so a test hangs if a worker waits for one or retries.
 */
@Tag("slow")
class KeyedGroupTest {
  private static final List<KeyIdentity> KEYS =
      Stream.generate(KeyIdentity::generate).limit(4).toList();

  private final int port = RendezvousTest.freePort();
  @TempDir Path folder;

  @BeforeEach
  void writeTheFiles() throws IOException {
    KEYS.forEach(key -> KeyFile.write(key, folder.resolve("key" + KEYS.indexOf(key))));
    Files.writeString(folder.resolve("hub"), KEYS.get(0) + " coordinator");
    allow(KEYS.get(1) + " rank=1", KEYS.get(2) + "");
  }

  private void allow(String... lines) {
    try {
      Files.write(folder.resolve("all"), List.of(lines));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private Communicator.Builder worker(int rank, int key) {
    return Communicator.builder()
        .rank(rank)
        .size(3)
        .master("127.0.0.1", port)
        .keyFile(folder.resolve("key" + key))
        .allowFile(folder.resolve(rank == 0 ? "all" : "hub"))
        .peerTimeout(Duration.ofHours(1))
        .joinTimeout(Duration.ofHours(1));
  }

  private static List<Integer> contributors(Communicator world) {
    return world.allReduce(Tensor.wrap(new float[1]), ReduceOp.SUM).contributors();
  }

  /** Rank 0 revokes rank 2's key after a round. Returns what each rank saw next. */
  private List<Object> removeRankTwo(int minMembers) {
    return LocalGroup.onThreads(
        3,
        rank -> {
          try (Communicator world = worker(rank, rank).minMembers(minMembers).build()) {
            List<Integer> members = contributors(world);
            assertThat(members).containsExactly(0, 1, 2);
            if (rank == 0) {
              allow(KEYS.get(1) + " rank=1");
            }
            while (members.size() == 3) {
              members = contributors(world);
            }
            return members;
          } catch (GradwireException e) {
            return e.getMessage();
          }
        });
  }

  @Test
  void aRemovedKeyIsEvictedAndToldSoWhileTheOthersGoOn() {
    List<Object> seen = removeRankTwo(2);

    assertThat(seen.subList(0, 2)).containsOnly(List.of(0, 1));
    assertThat(seen.get(2)).asString().contains("does not allow the key " + KEYS.get(2));
  }

  @Test
  void whereAnyLossIsAnErrorARemovedKeyEndsTheJob() {
    assertThat(removeRankTwo(3))
        .allSatisfy(seen -> assertThat(seen).asString().contains("removed"));
  }

  @Test
  void workersWithoutAnAllowedKeyAreRejectedAtOnceAndTheGroupFormsWithoutThem() throws Exception {
    CompletableFuture<Communicator> host =
        CompletableFuture.supplyAsync(worker(0, 0)::build, task -> new Thread(task).start());

    assertThatThrownBy(worker(2, 3)::build)
        .isInstanceOf(MismatchException.class)
        .hasMessageContaining("does not allow the key " + KEYS.get(3));
    assertThatThrownBy(worker(1, 2)::build).hasMessageContaining("the place of rank 1");
    assertThatThrownBy(worker(2, 1)::build).hasMessageContaining("the place of rank 2");
    assertThatThrownBy(worker(2, 2).job("other")::build).hasMessageContaining("job \"other\"");
    assertThat(
            catchThrowable(
                Communicator.builder()
                        .rank(1)
                        .size(3)
                        .master("127.0.0.1", port)
                        .secret("s".repeat(32))
                    ::build))
        .isInstanceOf(MismatchException.class)
        .hasMessageContaining("in place of the secret");

    assertThat(
            LocalGroup.onThreads(
                3,
                rank -> {
                  try (Communicator world = rank == 0 ? host.join() : worker(rank, rank).build();
                      Communicator reversed = world.group("reversed", List.of(2, 1, 0))) {
                    return contributors(reversed);
                  }
                }))
        .containsOnly(List.of(0, 1, 2));
  }
}
