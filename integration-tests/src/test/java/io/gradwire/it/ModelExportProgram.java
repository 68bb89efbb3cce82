package io.gradwire.it;

import io.gradwire.Communicator;
import io.gradwire.dl4j.GradwireDl4j;
import io.gradwire.training.Replica;
import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.concurrent.locks.LockSupport;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.dataset.ViewIterator;
import org.nd4j.linalg.factory.Nd4j;

/**
 * The snippet of docs/training.md. Rank 0 dies in the second epoch, which lasts until its restart
 * has joined. Files in the folder {@code args[0]} record both. With a second argument, it feeds one
 * batch instead, and its leader dies where it would export the model.
 */
public final class ModelExportProgram {
  private static final int EPOCHS = 3;
  private static final Duration LOADING = Duration.ofMillis(10);

  private ModelExportProgram() {}

  public static void main(String[] args) throws IOException {
    MultiLayerNetwork net =
        new MultiLayerNetwork(
            new NeuralNetConfiguration.Builder()
                .list(
                    new OutputLayer.Builder().nIn(2).nOut(2).activation(Activation.SOFTMAX).build())
                .build());
    net.init();
    try (Communicator world = Communicator.fromEnvironment();
        Replica replica = GradwireDl4j.attach(net, world, "local")) {
      if (args.length > 1) {
        net.fit(new DataSet(Nd4j.eye(2), Nd4j.eye(2)));
        if (world.view().isLeader()) {
          Runtime.getRuntime().halt(137);
        }
        return;
      }
      Shard shard = new Shard(world, net, args[0]);
      while (replica.epoch() < EPOCHS) {
        net.fit(shard);
      }
      if (world.view().isLeader()) {
        net.save(new File(args[0], "model-of-rank-" + world.rank() + ".zip"));
      }
    }
  }

  private static final class Shard extends ViewIterator {
    private final transient Communicator world;
    private final transient MultiLayerNetwork net;
    private final File killed;
    private final File rejoined;

    Shard(Communicator world, MultiLayerNetwork net, String folder) {
      super(new DataSet(Nd4j.eye(2), Nd4j.eye(2)), 1);
      this.world = world;
      this.net = net;
      killed = new File(folder, "killed");
      rejoined = new File(folder, "rejoined");
    }

    @Override
    public boolean asyncSupported() {
      return false;
    }

    @Override
    public boolean hasNext() {
      if (net.getEpochCount() == 1 && world.rank() == 0 && !world.view().isJoining()) {
        if (create(killed)) {
          Runtime.getRuntime().halt(137);
        }
        create(rejoined);
      }
      if (!super.hasNext() && net.getEpochCount() == 1 && !rejoined.exists()) {
        LockSupport.parkNanos(LOADING.toNanos());
        reset();
      }
      return super.hasNext();
    }

    private static boolean create(File file) {
      try {
        return file.createNewFile();
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
    }
  }
}
