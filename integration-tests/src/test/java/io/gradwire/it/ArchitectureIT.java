package io.gradwire.it;

import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.classes;
import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.noClasses;
import static org.assertj.core.api.Assertions.assertThat;

import com.tngtech.archunit.core.domain.JavaClass;
import com.tngtech.archunit.core.domain.JavaClasses;
import com.tngtech.archunit.core.domain.JavaModifier;
import com.tngtech.archunit.core.domain.properties.HasModifiers;
import com.tngtech.archunit.core.importer.ClassFileImporter;
import com.tngtech.archunit.library.GeneralCodingRules;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** The rules of docs/architecture.md. */
class ArchitectureIT {
  private static final JavaClasses ALL =
      new ClassFileImporter()
          .withImportOption(location -> !location.contains("/test-classes/"))
          .importPackages("io.gradwire");

  /** The modules, from the lowest layer up. */
  private static final List<List<String>> MODULES =
      List.of(
          List.of("io.gradwire.compress.."),
          List.of("io.gradwire.cuda.."),
          List.of("io.gradwire.transport.."),
          List.of("io.gradwire", "io.gradwire.internal.."),
          List.of("io.gradwire.training.."),
          List.of("io.gradwire.server.."),
          List.of("io.gradwire.metrics.."),
          List.of("io.gradwire.dl4j.."),
          List.of("io.gradwire.djl.."),
          List.of("io.gradwire.spark.."),
          List.of("io.gradwire.testkit.."),
          List.of("io.gradwire.cli.."),
          List.of("io.gradwire.experiments.."));

  /** The modules that are programs and not libraries, so they have no API. */
  private static final String[] PROGRAMS = {"io.gradwire.cli..", "io.gradwire.experiments.."};

  private static String[] modules(int from, int to) {
    return MODULES.subList(from, to).stream().flatMap(List::stream).toArray(String[]::new);
  }

  @Test
  void dependenciesPointDown() {
    classes().should().resideInAnyPackage(modules(0, MODULES.size())).check(ALL);
    for (int i = 1; i < MODULES.size(); i++) {
      noClasses()
          .that()
          .resideInAnyPackage(modules(0, i))
          .should()
          .dependOnClassesThat()
          .resideInAnyPackage(modules(i, MODULES.size()))
          .check(ALL);
    }
  }

  @ParameterizedTest
  @CsvSource({
    "io.gradwire.compress.., io.netty.. java.net..",
    "io.gradwire.cuda.., io.netty.. java.net.. io.gradwire.compress.internal.codec..",
    "io.gradwire.transport.., io.gradwire.compress..",
    "io.gradwire.dl4j.., io.netty.. java.net..",
    "io.gradwire.djl.., io.netty.. java.net.. io.gradwire.dl4j..",
    "io.gradwire.spark.., io.gradwire.compress.. io.netty.. io.gradwire.dl4j.. io.gradwire.djl..",
    "io.gradwire.cli.., io.gradwire.training.. io.gradwire.dl4j.. io.gradwire.djl.."
        + " io.gradwire.testkit..",
    "io.gradwire.cli.process.., io.gradwire.cli.launch.. io.gradwire.internal.. picocli..",
    "io.gradwire.experiments.train.run.., io.gradwire.cli.. io.gradwire.experiments.model.."
        + " picocli..",
    "io.gradwire.internal.exchange.., java.util.concurrent.. java.time.. java.net.."
        + " io.gradwire.transport.internal.netty.."
  })
  void aPackageKnowsNothingOf(String subject, String unknown) {
    noClasses()
        .that()
        .resideInAPackage(subject)
        .should()
        .dependOnClassesThat()
        .resideInAnyPackage(unknown.split(" "))
        .check(ALL);
  }

  @ParameterizedTest
  @CsvSource({
    "io.netty.channel.. io.netty.bootstrap.., io.gradwire.transport.internal.netty",
    "org.deeplearning4j.. org.nd4j.., io.gradwire.dl4j.. io.gradwire.experiments.model",
    "ai.djl.., io.gradwire.djl.. io.gradwire.experiments.model",
    "org.apache.spark.. scala.., io.gradwire.spark..",
    "io.micrometer.., io.gradwire.metrics.. io.gradwire.cli..",
    "jcuda.. io.gradwire.cuda.., io.gradwire.cuda.internal",
    "jdk.incubator.vector, io.gradwire.compress.internal.kernel"
  })
  void aLibraryIsUsedOnlyIn(String library, String users) {
    noClasses()
        .that()
        .resideOutsideOfPackages(users.split(" "))
        .should()
        .dependOnClassesThat()
        .resideInAnyPackage(library.split(" "))
        .check(ALL);
  }

  @ParameterizedTest
  @ValueSource(strings = {"io.gradwire.dl4j..", "io.gradwire.djl.."})
  void anAdapterUsesNoInternalPackageButItsOwn(String adapter) {
    noClasses()
        .that()
        .resideInAPackage(adapter)
        .should()
        .dependOnClassesThat(
            JavaClass.Predicates.resideInAPackage("io.gradwire..internal..")
                .and(JavaClass.Predicates.resideOutsideOfPackage(adapter)))
        .check(ALL);
  }

  @Test
  void onlyOnePackageOfTheServersKnowsOfTraining() {
    noClasses()
        .that()
        .resideInAPackage("io.gradwire.server..")
        .and()
        .resideOutsideOfPackage("io.gradwire.server.internal.training")
        .should()
        .dependOnClassesThat()
        .resideInAPackage("io.gradwire.training..")
        .check(ALL);
  }

  @Test
  void theProtocolHasNoClockOrThread() {
    noClasses()
        .that()
        .resideInAnyPackage(
            "..internal.exchange",
            "..internal.mesh",
            "..internal.protocol",
            "..training.internal.data",
            "..server.internal.handler",
            "..server.internal.client",
            "..server.internal.state",
            "io.gradwire.experiments.simulation.*",
            "io.gradwire.experiments.invariants",
            "io.gradwire.testkit.internal.codec")
        .or()
        .haveNameMatching(
            ".*\\.(Coordinator|CoordinatorClient|CoordinatorAcceptor|EvictionPolicy|MemberRecord"
                + "|CoordinatorNode|JournalReplica|VoterSelection|ElectedCoordinator|RaftScheduler)"
                + "(\\$.*)?")
        .should()
        .callMethod(System.class, "nanoTime")
        .orShould()
        .callMethod(System.class, "currentTimeMillis")
        .orShould()
        .dependOnClassesThat()
        .areAssignableTo(Thread.class)
        .check(ALL);
  }

  @Test
  void theLibraryLeavesItsHostProcessAlone() {
    noClasses()
        .that()
        .resideOutsideOfPackages(PROGRAMS)
        .should(GeneralCodingRules.ACCESS_STANDARD_STREAMS)
        .orShould()
        .callMethod(System.class, "exit", int.class)
        .orShould()
        .dependOnClassesThat()
        .haveSimpleName("ObjectInputStream")
        .check(ALL);
    // A program asks for this one hook by making the one call that trains.
    noClasses()
        .that()
        .resideOutsideOfPackages(PROGRAMS)
        .and()
        .doNotHaveSimpleName("ShutdownHandover")
        .should()
        .callMethod(Runtime.class, "addShutdownHook", Thread.class)
        .check(ALL);
  }

  /** It reads the sources, because this module does not depend on every other. */
  @Test
  void noTwoTopLevelClassesShareAName() throws IOException {
    List<String> names = new ArrayList<>();
    for (Path module : BuildArtifacts.modules()) {
      Path sources = module.resolve("src/main/java");
      if (Files.exists(sources)) {
        BuildArtifacts.files(sources).forEach(file -> names.add(file.getFileName().toString()));
      }
    }
    assertThat(names)
        .filteredOn(name -> !name.endsWith("-info.java"))
        .contains("Communicator.java", "KernelBenchmark.java")
        .doesNotHaveDuplicates();
  }

  private static boolean isOpen(HasModifiers code) {
    return code.getModifiers().contains(JavaModifier.PUBLIC)
        || code.getModifiers().contains(JavaModifier.PROTECTED);
  }

  private static boolean isInternal(JavaClass type) {
    return type.getPackageName().matches("io\\.gradwire.*\\.internal(\\..*)?");
  }

  private static boolean isApi(JavaClass type) {
    return isOpen(type)
        && !isInternal(type)
        && !JavaClass.Predicates.resideInAnyPackage(PROGRAMS).test(type)
        && type.getEnclosingClass().map(ArchitectureIT::isApi).orElse(true);
  }

  private static List<JavaClass> api() {
    return ALL.stream().filter(ArchitectureIT::isApi).toList();
  }

  /** Every type listed here is a commitment to users, so adding one should be deliberate. */
  @Test
  void thePublicApiIsExactlyTheListedTypes() {
    assertThat(api())
        .extracting(type -> type.getName().substring(type.getPackageName().length() + 1))
        .containsExactlyInAnyOrder(
            """
            Tensor DataType Layout Layout$Builder Layout$Kind Layout$Part Compression Compressor
            Frame CodecProvider CodecProvider$Codec
            NonFiniteException CorruptFrameException CheckpointException
            Communicator Communicator$Builder EndpointBuilder
            Collectives View Round Round$Reason ReduceOp
            GradientReducer GradwireException GroupLostException MismatchException NotJoinedException
            ParameterServer ParameterServer$Builder ServerClient ServerClient$Builder ServerTensor
            TensorOptions Receipt
            DataAssignment TrainingOptions TrainingLoop TrainingLoop$Exporter
            Replica ReplicaOptions LocalUpdates Pipeline PipelineOptions
            ShardedParameters ShardedParameters$Pass ShardedParameters$Shard ShardingOptions
            ActivationChannel ActivationChannel$Upstream ActivationChannel$Downstream
            ActivationChannel$Batch ActivationOptions
            ModelAdapter ReplicaDriver Hyperparameter HyperparameterFields SgdMomentum
            OptimizerTraits
            ShardedOptimizer PipelineStage PipelineStage$Pass MicroBatch StageCoordinates
            AdapterContract AdapterContract$TestModel
            GradwireMetrics GradwireDl4j GradwireDjl ReplicaTrainer GradwireSpark CodecContract
            """
                .split("\\s+"));
  }

  /** Adding a component to a public record would break callers of its constructor. */
  @Test
  void noPublicTypeIsARecord() {
    assertThat(api()).noneMatch(JavaClass::isRecord);
  }

  @Test
  void noPublicSignatureNamesAnInternalType() {
    for (JavaClass type : api()) {
      assertThat(type.getAllRawSuperclasses()).noneMatch(ArchitectureIT::isInternal);
      assertThat(type.getAllRawInterfaces()).noneMatch(ArchitectureIT::isInternal);
      assertThat(type.getMembers())
          .filteredOn(ArchitectureIT::isOpen)
          .noneMatch(
              member ->
                  member.getAllInvolvedRawTypes().stream().anyMatch(ArchitectureIT::isInternal));
    }
  }
}
