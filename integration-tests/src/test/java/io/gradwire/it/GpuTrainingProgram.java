package io.gradwire.it;

import io.gradwire.Communicator;
import io.gradwire.compress.Compression;
import io.gradwire.dl4j.GradwireDl4j;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.lang.reflect.Field;
import java.lang.reflect.Proxy;
import java.util.Arrays;
import java.util.Set;
import java.util.concurrent.ConcurrentSkipListSet;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.nd4j.linalg.api.concurrency.AffinityManager;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.cpu.nativecpu.CpuBackend;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.factory.Environment;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.factory.Nd4jBackend;
import org.nd4j.linalg.learning.config.Nesterovs;

/**
 * A user's DL4J program that trains in three ways and prints the weights' hash after each. With the
 * argument {@code cuda}, ND4J's CPU backend is made to claim that it is not a CPU, so that the
 * adapter passes its addresses to the CUDA driver. The emulated driver accepts them as GPU
 * addresses.
 */
public final class GpuTrainingProgram {
  private static final Set<String> TOLD = new ConcurrentSkipListSet<>();

  private GpuTrainingProgram() {}

  public static void main(String[] args) throws ReflectiveOperationException {
    if (args[0].equals("cuda")) {
      fakeCudaBackend();
    }
    System.out.println(GradwireDl4j.tensor(Nd4j.zeros(3)));
    try (Communicator world = Communicator.fromEnvironment()) {
      train(world, ReplicaOptions.of("dgc:density=0.1"));
      train(world, ReplicaOptions.of("int4").batchesPerRound(2));
      train(world, ReplicaOptions.ofSharded(Compression.parse("int8"), Compression.parse("int4")));
    }
    System.out.println(TOLD);
  }

  private static void train(Communicator world, ReplicaOptions options) {
    MultiLayerNetwork net =
        new MultiLayerNetwork(
            new NeuralNetConfiguration.Builder()
                .seed(world.rank())
                .updater(new Nesterovs(0.1, 0.9))
                .list()
                .layer(new DenseLayer.Builder().nIn(21).nOut(33).build())
                .layer(new OutputLayer.Builder().nOut(2).build())
                .build());
    INDArray features = Nd4j.randn(world.rank(), new long[] {16, 21});
    INDArray positive = features.getColumn(0, true).gt(0).castTo(features.dataType());
    DataSet data = new DataSet(features, Nd4j.hstack(positive, positive.rsub(1)));
    try (Replica replica = GradwireDl4j.attach(net, world, options)) {
      for (int batch = 0; batch < 6; batch++) {
        net.fit(data);
      }
    }
    System.out.println(Arrays.hashCode(net.params().toFloatVector()));
  }

  private static void fakeCudaBackend() throws ReflectiveOperationException {
    Environment real = Nd4j.getEnvironment();
    Environment posing =
        (Environment)
            Proxy.newProxyInstance(
                GpuTrainingProgram.class.getClassLoader(),
                new Class<?>[] {Environment.class},
                (proxy, method, arguments) ->
                    method.getName().equals("isCPU") ? false : method.invoke(real, arguments));
    Nd4jBackend backend =
        new CpuBackend() {
          @Override
          public Environment getEnvironment() {
            return posing;
          }
        };
    AffinityManager affinity = Nd4j.getAffinityManager();
    replace("backend", backend);
    replace(
        "affinityManager",
        Proxy.newProxyInstance(
            GpuTrainingProgram.class.getClassLoader(),
            new Class<?>[] {AffinityManager.class},
            (proxy, method, arguments) -> {
              if (method.getName().endsWith("Location")
                  && AffinityManager.Location.DEVICE.equals(arguments[arguments.length - 1])) {
                TOLD.add(method.getName());
              }
              return method.invoke(affinity, arguments);
            }));
  }

  private static void replace(String name, Object value) throws ReflectiveOperationException {
    Field field = Nd4j.class.getDeclaredField(name);
    field.setAccessible(true);
    field.set(null, value);
  }
}
