package io.gradwire.training;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.LocalGroup;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.io.BufferedReader;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.DisabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

/** A folder belongs to one job for as long as that job is alive, and no longer. */
class SecondJobTest {
  private static final int LENGTH = 16;

  @TempDir Path folder;

  private static Communicator alone() {
    return Communicator.builder().size(1).peerTimeout(Duration.ofMillis(200)).build();
  }

  private static LocalUpdates open(Communicator world, float[] weights) {
    return LocalUpdates.open(
        world, "m", Layout.flat(LENGTH), Tensor.wrap(weights), Compression.parse("local"));
  }

  private static void assertRefused(ThrowingCallable call) {
    assertThatThrownBy(call)
        .isInstanceOf(CheckpointException.class)
        .hasMessageContainingAll("another running job", ".lock", "its own folder");
  }

  private void assertASecondJobIsRefused() {
    float[] weights = new float[LENGTH];
    try (Communicator world = alone();
        LocalUpdates second = open(world, weights)) {
      assertRefused(() -> second.resume(folder));
      assertRefused(() -> second.save(folder));
    }
    assertThat(weights).containsOnly(0);
  }

  private float restart() {
    float[] weights = new float[LENGTH];
    try (Communicator world = alone();
        LocalUpdates updates = open(world, weights)) {
      assertThat(updates.resume(folder)).isTrue();
    }
    return weights[0];
  }

  private static float[] trained() {
    float[] weights = new float[LENGTH];
    weights[0] = 7;
    return weights;
  }

  /** Saves, and stays alive until it is killed. */
  public static void main(String[] args) throws IOException {
    Path folder = Path.of(args[0]);
    try (Communicator world = alone();
        LocalUpdates first = open(world, trained());
        Communicator other = alone();
        LocalUpdates second = open(other, trained())) {
      first.save(folder);
      // A refusal within the process must not cost it the lock.
      assertRefused(() -> second.resume(folder));
      System.out.println("saved");
      assertThat(System.in.read()).isNegative();
    }
  }

  @Test
  void aJobInAnotherProcessKeepsItsFolderUntilItIsKilled() throws Exception {
    Process first =
        new ProcessBuilder(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1",
                "-cp",
                System.getProperty("java.class.path"),
                SecondJobTest.class.getName(),
                folder.toString())
            .redirectErrorStream(true)
            .start();
    try (BufferedReader output = first.inputReader(UTF_8)) {
      assertThat(output.lines().anyMatch("saved"::equals)).isTrue();
      assertASecondJobIsRefused();
      first.destroyForcibly().waitFor();
    } finally {
      first.destroyForcibly();
    }

    assertThat(restart()).isEqualTo(7);
    assertThat(folder.toFile().list()).singleElement().asString().endsWith(".checkpoint");
  }

  @Test
  void aJobHasItsFolderBeforeItsFirstSaveAndGoesOnAfterASecondWasRefused() {
    LocalGroup.run(
        2,
        world -> {
          try (LocalUpdates first = open(world, trained())) {
            assertThat(first.resume(folder)).isFalse();
            assertASecondJobIsRefused();
            first.save(folder);
          }
          return true;
        });

    assertThat(restart()).isEqualTo(7);
  }

  @Test
  void aRestartedRankSharesTheFolderWithItsJob() throws Exception {
    LocalGroup.run(2, this::saveAndLeaveOpen);
    CountDownLatch rejoined = new CountDownLatch(1);
    LocalGroup.Work<Boolean> visit =
        world -> {
          try (LocalUpdates updates = open(world, new float[LENGTH])) {
            return updates.resume(folder);
          }
        };
    try (ElasticGroup group = new ElasticGroup(2, 1)) {
      Future<Boolean> stays =
          group.start(
              0,
              world -> {
                try (LocalUpdates updates = open(world, new float[LENGTH])) {
                  updates.resume(folder);
                  while (rejoined.getCount() > 0) {
                    updates.step();
                  }
                  assertASecondJobIsRefused();
                }
                return true;
              });
      try {
        assertThat(group.start(1, visit).get()).isTrue();
        assertThat(group.start(1, visit).get()).isTrue();
      } finally {
        rejoined.countDown();
      }
      assertThat(stays.get()).isTrue();
    }
  }

  private boolean saveAndLeaveOpen(Communicator world) {
    open(world, trained()).save(folder);
    return true;
  }

  @Test
  void closingOnlyTheCommunicatorFreesTheFolder() {
    LocalGroup.run(1, this::saveAndLeaveOpen);

    assertThat(restart()).isEqualTo(7);
  }

  @Test
  @DisabledOnOs(OS.WINDOWS)
  void aResumeGoesOnWhereNoLockCanBeTaken() throws IOException {
    // Permissions would not stop the superuser, but nobody can create a folder behind this link.
    Path link = Files.createSymbolicLink(folder.resolve("link"), folder.resolve("unmounted"));
    try (Communicator world = alone();
        LocalUpdates updates = open(world, trained())) {
      assertThat(updates.resume(link)).isFalse();
    }
  }
}
