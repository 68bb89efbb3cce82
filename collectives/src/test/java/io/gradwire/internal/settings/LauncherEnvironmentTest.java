package io.gradwire.internal.settings;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;

class LauncherEnvironmentTest {
  private static final String TORCHRUN =
      "RANK=1 WORLD_SIZE=4 MASTER_ADDR=head MASTER_PORT=29500 TORCHELASTIC_RUN_ID=x ";
  private static final String MPI = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 ";
  private static final String SLURM = "SLURM_PROCID=3 SLURM_NTASKS=8 ";
  private static final String KUBEFLOW = "PET_NODE_RANK=2 PET_MASTER_ADDR=m PET_MASTER_PORT=7 ";

  private static Map<String, String> environment(String assignments) {
    return Stream.of(assignments.split(" "))
        .map(word -> word.split("=", 2))
        .collect(Collectors.toMap(pair -> pair[0], pair -> pair[1], (first, second) -> second));
  }

  private static String place(String assignments, Map<SettingKey, String> given) {
    WorkerSettings settings = WorkerSettings.read(environment(assignments), given);
    return settings.rank() + " of " + settings.size() + " at " + settings.coordinator();
  }

  static Stream<Arguments> launchers() {
    return Stream.of(
        Arguments.of(TORCHRUN, "1 of 4 at head:29500"),
        Arguments.of(TORCHRUN + "TORCHELASTIC_USE_AGENT_STORE=False", "1 of 4 at head:29500"),
        Arguments.of(TORCHRUN + "TORCHELASTIC_USE_AGENT_STORE=True", "1 of 4 at head:30509"),
        Arguments.of(
            TORCHRUN + "TORCHELASTIC_USE_AGENT_STORE=True MASTER_PORT=65000",
            "1 of 4 at head:63991"),
        Arguments.of(TORCHRUN + "LOCAL_WORLD_SIZE=4", "1 of 4 at 127.0.0.1:29500"),
        Arguments.of(TORCHRUN + SLURM + MPI + "LOCAL_WORLD_SIZE=2", "1 of 4 at head:29500"),
        Arguments.of(MPI + "OMPI_COMM_WORLD_LOCAL_SIZE=4", "1 of 4 at 127.0.0.1:29400"),
        Arguments.of(MPI + SLURM + "MASTER_ADDR=a MASTER_PORT=5", "1 of 4 at a:5"),
        Arguments.of(MPI + "GRADWIRE_COORDINATOR=hub:9", "1 of 4 at hub:9"),
        Arguments.of(SLURM + "SLURM_STEP_NODELIST=node[001,007-015]", "3 of 8 at node001:29400"),
        Arguments.of(SLURM + "SLURM_STEP_NODELIST=r[2-3]n[7,9],x[1-2]", "3 of 8 at r2n7:29400"),
        Arguments.of(SLURM + "SLURM_STEP_NODELIST=gpu-a,gpu[1-2]", "3 of 8 at gpu-a:29400"),
        Arguments.of(
            SLURM + "SLURM_STEP_NODELIST=a SLURM_STEP_NUM_NODES=1 SLURM_STEP_NUM_TASKS=4",
            "3 of 4 at 127.0.0.1:29400"),
        Arguments.of(SLURM + "SLURM_PROCID=0 SLURM_JOB_NODELIST=a[1-8]", "0 of 1 at :1"),
        Arguments.of(KUBEFLOW + "PET_NNODES=3 JOB_COMPLETION_INDEX=0", "2 of 3 at m:7"),
        Arguments.of(KUBEFLOW + "PET_NNODES=2:5", "2 of 5 at m:7"),
        Arguments.of(
            "JOB_COMPLETION_INDEX=2 WORLD_SIZE=3 MASTER_ADDR=j-0.s", "2 of 3 at j-0.s:29400"),
        Arguments.of(
            "JOB_COMPLETION_INDEX=2 WORLD_SIZE=3 GRADWIRE_COORDINATOR=c:9", "2 of 3 at c:9"),
        Arguments.of("JOB_COMPLETION_INDEX=2 WORLD_SIZE=1", "0 of 1 at 127.0.0.1:29400"));
  }

  @ParameterizedTest
  @MethodSource("launchers")
  void aLaunchersVariablesPlaceTheWorker(String assignments, String expected) {
    assertThat(place(assignments, Map.of())).isEqualTo(expected);
  }

  @Test
  void theErrorNamesAVariableThatTheLauncherDoesNotProvide() {
    assertThatThrownBy(() -> place("JOB_COMPLETION_INDEX=0", Map.of()))
        .hasMessageContainingAll("Indexed Job", "WORLD_SIZE", "container's env");
    assertThatThrownBy(() -> place(MPI + "OMPI_COMM_WORLD_LOCAL_SIZE=2", Map.of()))
        .hasMessageContainingAll("Open MPI", "MASTER_ADDR", "mpirun -x");
    assertThatThrownBy(() -> place("PET_NNODES=4 PET_MASTER_ADDR=m", Map.of()))
        .hasMessageContainingAll("PET_NNODES is 4", "set RANK");
    assertThatThrownBy(() -> place("PMI_RANK=1 PMI_SIZE=4", Map.of()))
        .hasMessageContainingAll("PMI_SIZE is 4", "set RANK");
    assertThatThrownBy(() -> place(KUBEFLOW + "PET_NNODES=auto", Map.of()))
        .hasMessageContainingAll("Kubeflow", "\"auto\"");
  }

  @Test
  void jobStepsUseDifferentPortsAndTheRanksOfAStepTheSame() {
    String job = SLURM + "SLURM_STEP_NODELIST=a[1-2] SLURM_JOB_ID=4711 ";

    assertThat(
            Stream.of("SLURM_STEP_ID=0", "SLURM_STEP_ID=0 SLURM_PROCID=0", "SLURM_STEP_ID=1")
                .map(
                    step ->
                        WorkerSettings.read(environment(job + step), Map.of()).coordinator().port())
                .distinct())
        .hasSize(2)
        .allMatch(port -> port >= 20_000 && port < 29_000);
  }

  @Test
  void workersThatAreSubmittedOneByOneLeaveTheirRanksToTheCoordinator() {
    String one = "SLURM_PROCID=0 SLURM_NTASKS=1 GRADWIRE_COORDINATOR=hub:9 ";

    assertThat(place(one + "WORLD_SIZE=2", Map.of()))
        .isEqualTo(WorkerSettings.ANY_RANK + " of 2 at hub:9");
    assertThatThrownBy(() -> place(one, Map.of())).hasMessageContaining("WORLD_SIZE is not");
  }

  @Test
  void aBatchScriptIsRefusedOnlyIfItWouldWaitForSlurmsOtherTasks() {
    String script = SLURM + "SLURM_PROCID=0 ";

    for (String more :
        List.of("MASTER_ADDR=a", "MASTER_ADDR=a WORLD_SIZE=8", "GRADWIRE_COORDINATOR=a:9")) {
      assertThatThrownBy(() -> place(script + more, Map.of()))
          .hasMessageContainingAll("8 tasks", "srun");
    }
    assertThat(place(script + "MASTER_ADDR=a WORLD_SIZE=1", Map.of())).startsWith("0 of 1");
    assertThat(place(script + "MASTER_ADDR=a SLURM_STEP_ID=0", Map.of())).startsWith("0 of 8");
    assertThat(place(script + MPI + "MASTER_ADDR=a", Map.of())).startsWith("1 of 4");
    assertThat(place(script + TORCHRUN, Map.of())).startsWith("1 of 4");
    assertThat(place(script + "GRADWIRE_COORDINATOR=a:9 WORLD_SIZE=3", Map.of()))
        .startsWith(WorkerSettings.ANY_RANK + " of 3");
  }

  @Test
  void aProgramsOwnPlacementIsNotOverridden() {
    Map<SettingKey, String> own =
        Map.of(
            SettingKey.RANK, "0",
            SettingKey.WORLD_SIZE, "2",
            SettingKey.MASTER_ADDR, "mine",
            SettingKey.MASTER_PORT, "8");

    assertThat(place(TORCHRUN + "TORCHELASTIC_USE_AGENT_STORE=True", own))
        .isEqualTo("0 of 2 at mine:8");
    assertThat(place("JOB_COMPLETION_INDEX=5", own)).isEqualTo("0 of 2 at mine:8");
    assertThat(place(MPI, Map.of(SettingKey.WORLD_SIZE, "1"))).startsWith("0 of 1");
  }

  @Test
  void aParameterServerWorkerTakesItsRankAndFormsNoGroup() {
    Map<String, String> environment = environment(MPI + "GRADWIRE_SERVERS=s:1");

    assertThat(WorkerSettings.read(environment, Map.of()).serverSettings().serversOnly()).isTrue();
    assertThat(WorkerSettings.readWithoutGroup(environment, Map.of()).rank()).isOne();
  }
}
